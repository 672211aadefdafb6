"""One module for each kind of job, named after the kind and listed in `job_kinds.py`.

A module holds, in this order:

- the request's schema;
- `router`, with a route that passes a `JobKind` to `Submitter.submit`;
- the check, which runs in the API and rejects a bad request before it is queued;
- `run(backend, job, context)`, which runs in the worker's child process and returns a `Success`.
"""
