"""The request counts, against the Prometheus library's own metrics."""

from prometheus_client import Counter, Histogram

from woodlot_service.app.request_counts import RequestCounts

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


def samples(*collectors):
    families = (family for each in collectors for family in each.collect())
    found = (sample for family in families for sample in family.samples)
    return {
        (name, frozenset(labels.items())): value
        for name, labels, value, *_ in found
        if not name.endswith("_created")
    }


def test_the_samples_are_those_of_a_counter_and_a_histogram():
    counts, labels = RequestCounts(), ["method", "route"]
    requests = Counter("woodlot_requests", "", [*labels, "status"], registry=None)
    durations = Histogram(
        "woodlot_request_duration_seconds", "", labels, buckets=BUCKETS, registry=None
    )
    for number, seconds in enumerate([0, 0.0007, 0.3, 100, *BUCKETS]):
        method, status = ("GET", "POST", "BREW")[number % 3], (200, 404)[number % 2]
        counts.add(method, "/route", status, seconds)
        method = method.replace("BREW", "other")
        requests.labels(method, "/route", status).inc()
        durations.labels(method, "/route").observe(seconds)
    assert samples(counts) == samples(requests, durations)
