"""Runs each comparison and writes its table into the pages here. Run nothing else meanwhile."""

import argparse
import warnings
from pathlib import Path

from benchmarks import (
    boosting,
    classics,
    default_job,
    defaults,
    forests,
    ingest,
    intervals,
    large_jobs,
    memory,
    monitor_logging,
    monitor_replay,
    monitor_report,
    new_rows,
    objectives,
    pages,
    prediction,
    published,
    reports,
    resampling,
    scaling,
    serving,
    shapes,
    soak,
    text,
    threads,
    time_limits,
)
from woodlot.base.warnings import WoodlotWarning

ON_GENERATED_TABLES = {
    "boosting": boosting.on_generated_tables,
    "forests": forests.on_generated_tables,
    "classics": classics.on_generated_tables,
    "resampling": resampling.on_generated_tables,
    "memory": memory.of_fits,
    "threads": threads.against_one,
    "ingest": ingest.csv_files,
    "reports": reports.what_if,
    "monitor-report": monitor_report.on_a_year,
    "shapes": shapes.against_catboost,
    "scaling": scaling.tenfold,
    "soak": soak.under_cap,
    "disk": large_jobs.from_disk,
    "cluster": large_jobs.on_cluster,
    "time-limits": time_limits.overruns,
}
ON_PUBLIC_TABLES = {
    "boosting-real": boosting.on_real_tables,
    "prediction": prediction.in_batches,
    "prediction-default": prediction.by_default,
    "defaults": defaults.on_reporting_half,
    "defaults-development": defaults.on_development_half,
    "default-job": default_job.against_catboost,
    "autogluon": defaults.against_autogluon,
    "text": text.on_whole_tables,
    "text-samples": text.on_samples,
    "text-row": text.one_row,
    "deviances": objectives.deviances,
    "quantiles": objectives.quantiles,
    "intervals": intervals.against_mapie,
    "new-rows": new_rows.errors,
    "default-threshold": new_rows.default_threshold,
    "forests-real": forests.on_real_tables,
    "classics-real": classics.on_real_tables,
    "resampling-real": resampling.on_real_tables,
    "imbalance": published.imbalance,
    "figures": published.single_results,
    "one-row": serving.one_row,
    "logging": monitor_logging.overhead,
    "replay": monitor_replay.replays,
    "waits": serving.waits,
}


def main() -> None:
    comparisons = ON_GENERATED_TABLES | ON_PUBLIC_TABLES
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=comparisons)
    parser.add_argument("--tables", type=Path, help="a folder of the public tables")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dry-run", action="store_true", help="print, and leave the pages alone")
    arguments = parser.parse_args()
    names = arguments.only or (comparisons if arguments.tables else ON_GENERATED_TABLES)
    if arguments.tables is None and (need_tables := ON_PUBLIC_TABLES.keys() & names):
        parser.error(f"--tables is needed for {', '.join(sorted(need_tables))}")
    warnings.simplefilter("ignore", WoodlotWarning)  # Test rows have unseen categories.
    for name in names:
        folder = [arguments.tables] if name in ON_PUBLIC_TABLES else []
        print(f"### {comparisons[name].__doc__}\n", flush=True)
        table = comparisons[name](*folder, arguments.threads, arguments.repeats)
        print(table, end="\n\n", flush=True)
        if not arguments.dry_run:
            pages.write_table(name, table)
            pages.draw_chart()


if __name__ == "__main__":
    main()
