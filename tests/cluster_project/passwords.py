"""The script loads it, and no environment does. So it must stay on the learner's host."""

DATABASE = "hunter2"
