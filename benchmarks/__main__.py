"""Race jaxops against stock JAX and Flax, PyTorch and ONNX Runtime."""

import argparse

import jax
from rich.console import Console
from rich.progress import track

from benchmarks import beside_twins, cliffs, costs, networks, ops, summary, timing, training
from benchmarks.pairs import EVERYDAY, PAIRS
from benchmarks.workloads import OTHER_SHAPES, WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    suites = [
        "ops",
        "shapes",
        "twins",
        "specialists",
        "training",
        "networks",
        "onnx",
        "costs",
        "cliffs",
        "summary",
    ]
    parser.add_argument("suite", nargs="?", default="ops", choices=[*suites, "sums", "workloads"])
    rows = [*(w.name for w in WORKLOADS + OTHER_SHAPES), *PAIRS]
    parser.add_argument("--rows", nargs="+", choices=rows, metavar="NAME")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=["statistics", "series", "filters", "resizes", "others"],
        help="of specialists",
    )
    parser.add_argument(
        "--seeds", nargs=2, type=int, default=[0, 150], metavar=("FIRST", "COUNT"), help="of cliffs"
    )
    parser.add_argument("--everyday", action="store_true", help="only the twins of everyday ops")
    parser.add_argument("--stock-only", action="store_true", help="need no PyTorch or ONNX Runtime")
    parser.add_argument("--bfloat16", action="store_true", help="race against stock in bfloat16")
    parser.add_argument("--chart", metavar="PNG", help="also draw the race")
    parser.add_argument(
        "--page-faults", action="store_true", help="count them in, and need no glibc"
    )
    options = parser.parse_args()
    if not options.page_faults:
        timing.keep_freed_pages()

    console, progress = Console(width=200), Console(stderr=True)
    console.print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    batch_factor = 1 if jax.default_backend() == "cpu" else 16  # enough to outlast a GPU launch
    workloads = OTHER_SHAPES if options.suite == "shapes" else WORKLOADS
    if options.rows:
        workloads = tuple(w for w in WORKLOADS + OTHER_SHAPES if w.name in options.rows)
    workloads = tuple(workload.batched(batch_factor) for workload in workloads)

    if options.suite == "networks":
        console.print(networks.sandwiches(batch_factor), networks.networks(batch_factor))
    elif options.suite == "twins":
        names = options.rows or (EVERYDAY if options.everyday else PAIRS)
        console.print(beside_twins.timed_report([PAIRS[name] for name in names]))
    elif options.suite == "onnx":
        from benchmarks import converted

        console.print(converted.report())
    elif options.suite == "specialists":
        from benchmarks import analysts, images, series, specialists

        groups = {
            "statistics": analysts.statistics,
            "series": series.running,
            "filters": images.filters,
        }
        groups |= {"resizes": images.resizes, "others": specialists.others}
        for title in options.only or groups:
            found = list(groups[title]())
            console.print(specialists.report(title, found))
            if options.chart and title == "statistics":
                from benchmarks import chart

                chart.draw_statistics(found, options.chart)
    elif options.suite == "cliffs":
        console.print(cliffs.report(*options.seeds))
    elif options.suite == "sums":
        console.print(costs.accurate_sums())
    elif options.suite == "training":
        console.print(training.report())
    elif options.suite == "workloads":
        listing = timing.table("Row", "input", "op")
        for w in WORKLOADS + OTHER_SHAPES:
            listing.add_row(w.name, str(w.shape), w.describe())
        console.print(listing)
    elif options.suite == "summary":
        console.print(summary.against_xla())
    elif options.suite == "costs":
        console.print(costs.memory_and_compile_time(workloads), costs.deep_compile_time())
        console.print(costs.growth(), costs.segment_growth(), costs.eager_overhead())
    else:
        dtype = "bfloat16" if options.bfloat16 else "float32"
        with_peers = not (options.stock_only or options.bfloat16)
        races = {}
        for title in ("Training", "Forward"):
            races[title] = [
                ops.measure(w, training=title == "Training", with_peers=with_peers, dtype=dtype)
                for w in track(
                    workloads, title, console=progress, auto_refresh=False, transient=True
                )
            ]
            console.print(ops.report(title, races[title]))
        if options.chart:
            from benchmarks import chart

            chart.draw(races, options.chart)


main()
