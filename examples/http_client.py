"""A client of `parl-agents serve`: python examples/http_client.py [PORT]."""

import http.client
import json
import sys

import gymnasium

connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000)


def post(path: str, **body: object) -> dict:
    connection.request("POST", path, json.dumps(body))
    answer = json.load(connection.getresponse())
    if "error" in answer:
        raise SystemExit(answer["error"])
    return answer


system = gymnasium.make("CartPole-v1")  # In place of your own.
for _ in range(20):
    episode = "/episodes/" + post("/episodes")["episode"]
    obs, reward, terminated, truncated = system.reset()[0], None, False, False
    while not (terminated or truncated):
        action = post(f"{episode}/act", obs=obs.tolist(), reward=reward)["action"]
        obs, reward, terminated, truncated, _ = system.step(action)
    print(post(f"{episode}/end", obs=obs.tolist(), reward=reward, truncated=not terminated))
