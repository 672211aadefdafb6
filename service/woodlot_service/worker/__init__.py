"""Workers: each takes jobs from the queue and runs them in a child process."""
