"""Compare `ppl` with its strongest peers, side by side. docs/performance.md gives the method."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
LARGEST_MISS, LEAST_ESS = 5.0, 200


def measure(folder, name, tool, figure):
    """Run one tool in a new process. Return its figures, or None if it failed."""
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, HERE / "measure.py", folder, name, tool, figure, str(time.time())]
        no_cache = {"HOME": empty, "XDG_CACHE_HOME": empty} if tool == "ppl" else {}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | no_cache)
    if done.returncode:
        print(f"  {name:14} {tool:16} failed: {done.stderr.strip().splitlines()[-1:]}")
        return None
    found = json.loads(done.stdout.splitlines()[-1])
    print(
        f"  {name:14} {tool:16} {found['seconds']:7.2f} s  ESS {found['ess']:9,.0f}"
        f"  {found['ess'] / found['seconds']:11,.0f} ESS/s  miss {found['miss']:.1f}"
        f"{'' if found['converged'] else '  not converged'}",
        flush=True,
    )
    return found


def right(found):
    return bool(found) and found["converged"] and found["miss"] <= LARGEST_MISS and found["ess"] >= LEAST_ESS


def lead(folder, name, rivals, figure):
    """How many times better `ppl` is than the best rival; zero if its answer is wrong or missing."""

    def score(found):
        return (found["ess"] if figure == "rate" else 1) / found["seconds"]

    ours = measure(folder, name, "ppl", figure)
    if not right(ours):
        return 0.0
    theirs = [measure(folder, name, tool, figure) for tool in rivals]
    if not all(theirs):
        sys.exit(f"a peer failed on {name}; no verdict")
    return score(ours) / max(map(score, theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["rate", "wait"])
    parser.add_argument("models", nargs="*", help="default: all")
    parser.add_argument("--tools", nargs="+", help="time just these, and compare nothing")
    parser.add_argument("--each", type=float, default=2, help="the lead needed on every model")
    parser.add_argument("--mean", type=float, default=0, help="the geometric mean lead needed")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--suite", default=str(HERE), help="a folder laid out like this one")
    parser.add_argument("--data", help="the folder that holds each model's data and reference, as NAME.json")
    args = parser.parse_args()
    if args.data:
        os.environ["PPL_BENCHMARK_DATA"] = str(Path(args.data).resolve())
    elif args.suite == str(HERE):
        parser.error("the main suite needs --data")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.cores :])
    sys.path.insert(0, args.suite)
    rivals = importlib.import_module("suite").RIVALS
    names = args.models or list(rivals)
    if args.tools:
        results = [measure(args.suite, name, tool, args.figure) for name in names for tool in args.tools]
        return not all(map(right, results))

    leads = {}
    for name in names:
        tools = [tool for tool in rivals[name] if args.figure == "rate" or tool != "jags"]
        leads[name] = lead(args.suite, name, tools, args.figure)
    mean = statistics.geometric_mean(leads.values()) if all(leads.values()) else 0
    print(f"geometric mean {mean:.1f}x;", ", ".join(f"{n} {leads[n]:.1f}x" for n in sorted(leads, key=leads.get)))
    return min(leads.values()) < args.each or mean < args.mean


if __name__ == "__main__":
    sys.exit(main())
