"""It lies beside the script, and nothing loads it. So it must stay on the learner's host."""
