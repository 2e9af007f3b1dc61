"""The proof on the real xparl: a master, two worker hosts and a learner, each in its namespaces.

    python benchmarks/cluster.py [learning] [health] [failures] [healing]

Each part has a cluster of its own, and only `healing` repairs xparl's master and workers.
It needs Linux, root and iproute2. It prints what it found, and exits with 1 if a claim fails.
"""

import argparse
import itertools
import time
from collections.abc import Iterator

from cluster_hosts import REPAIRED, IsolatedCluster, isolated_cluster, wait_until, why_unavailable
from cluster_trials import NAPPING, Training, break_things, start_plain_script

Findings = Iterator[tuple[bool, str]]
ACTORS = 2
MINUTES = 10


def learning(cluster: IsolatedCluster) -> Findings:
    found = Training(cluster, "dqn", "cartpole", env="CartPole-v1", actors=ACTORS).summary()
    yield found["solved"], f"CartPole is solved: {found}"
    before, after = (
        Training(cluster, "qmix", f"qmix{n}", env="battle/3m", actors=ACTORS, steps=n).summary()
        for n in (1, 100_000)
    )
    claim = f"QMIX improves on battle/3m, from a win rate of {before['win_rate']}: {after}"
    yield after["win_rate"] > before["win_rate"] + 0.5, claim


def health(cluster: IsolatedCluster) -> Findings:
    plain_answers = start_plain_script(cluster, 60 * MINUTES)
    run = Training(cluster, "dqn", "health", actors=ACTORS, **NAPPING)
    run.go_on(2 * NAPPING["buffer_size"])
    steps, megabytes = [], []
    for minute in range(MINUTES + 1):
        time.sleep(60 if minute else 0)
        steps.append(round(run.latest("steps")))
        megabytes.append(round(run.process.memory_info().rss / 1e6, 1))
    restarts = run.interrupt()["actor_restarts"]
    rates = [after - before for before, after in itertools.pairwise(steps)]
    claim = f"The run stays healthy: {restarts} restarts, and steps in each minute {rates}"
    yield restarts == 0 and min(rates) > max(rates) / 2, claim
    claim = f"The learner's memory does not grow with a full buffer: MB each minute {megabytes}"
    yield max(megabytes) < 1.02 * megabytes[0], claim
    answers = plain_answers()
    claim = f"A plain remote class stays alive: {answers} answers, one a second"
    yield answers == 60 * MINUTES, claim


def failures(cluster: IsolatedCluster) -> Findings:
    run = Training(cluster, "dqn", "failures", actors=ACTORS, **NAPPING)
    for cost in break_things(cluster, run, ACTORS):
        yield cost["restarts counted"] == cost["actors lost"], f"The run survives: {cost}"
    run.interrupt()
    start = time.monotonic()
    wait_until(lambda: not any(host.actors() for host in cluster.workers), "the actors' end")
    cluster.wait_for_free_cpus(ACTORS)
    yield (
        True,
        f"No actor is left on any host, and no CPU in use, {time.monotonic() - start:.0f} s later",
    )


def healing(cluster: IsolatedCluster) -> Findings:
    run = Training(cluster, "dqn", "healing", actors=ACTORS, **NAPPING)
    run.go_on()
    for whose, seconds, cpus in [("worker", 15, 4), ("learner", 25, 4), ("worker", 50, 2)]:
        busiest = max(cluster.workers, key=lambda host: len(host.actors()))
        host = busiest if whose == "worker" else cluster.learner
        restarts = run.latest("actor_restarts")
        host.set_link(up=False)
        time.sleep(seconds)
        host.set_link(up=True)
        time.sleep(40)
        run.go_on()
        found, restarts = cluster.cpus(), run.latest("actor_restarts") - restarts
        claim = f"The {whose}'s link returns after {seconds} s: {restarts:g} restarts"
        yield found == (ACTORS, cpus - ACTORS), f"{claim}, CPUs used and free {found}"
    run.interrupt()


def main() -> None:
    parts = {part.__name__: part for part in (learning, health, failures, healing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    if reason := why_unavailable():
        raise SystemExit(f"Cannot run: {reason}.")
    all_hold = True
    for part in map(parts.__getitem__, chosen):
        with isolated_cluster([ACTORS, ACTORS], REPAIRED if part is healing else {}) as cluster:
            for holds, claim in part(cluster):
                print("ok    " if holds else "FAILED", claim, flush=True)
                all_hold &= bool(holds)
    raise SystemExit(not all_hold)


if __name__ == "__main__":
    main()
