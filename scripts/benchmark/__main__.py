"""Runs tfcompose and its peer in turn on equal estates, checks that they agree, and prints a Markdown table.

The peer is Terragrunt, or for a single root the stock binary. Figures are medians, each as peer / tfcompose.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from estates import SHAPES, Estate, Shape
from measure import Cost, measure
from slow_s3 import CREDENTIALS, slow_s3

JOBS = ["first apply", "plan, no change", "one root edited"]
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Terragrunt's shared provider cache races when roots are initialised side by side.
ENV = os.environ | CREDENTIALS | {"TG_NO_AUTO_PROVIDER_CACHE_DIR": "true"}


def our_scripts(tool: str, binary: str) -> list[str]:
    apply = f"{shlex.quote(tool)} apply --auto-approve --binary {binary}"
    return [apply, f"{shlex.quote(tool)} plan --detailed-exitcode --binary {binary}", apply]


def peer_scripts(shape: Shape, binary: str) -> list[str]:
    if shape.roots == 1:
        start = f"cd root000; {binary} init; {binary} plan -out plan"
        return [f"{start}; {binary} apply plan", f"{start} -detailed-exitcode", f"{start}; {binary} apply plan"]
    run = f"terragrunt run --all --non-interactive --tf-path {binary} --"
    return [f"{run} apply -auto-approve", f"{run} plan -detailed-exitcode", f"{run} apply -auto-approve"]


def stored(estate: Estate, name: str) -> str:
    if not estate.shape.on_s3:
        return (estate.dir / "states" / f"{name}.tfstate").read_text()
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(CREDENTIALS.values())]
    url = f"{estate.s3_endpoint}/states/{estate.state_key(name)}"
    request = ["curl", "-fsS", "--noproxy", "*", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", url]
    return subprocess.run(request, check=True, capture_output=True, text=True).stdout


def result(estate: Estate) -> str:
    """Every object's input, with ids numbered by first appearance so that equal wiring gives equal text."""
    objects = []
    for name in estate.names:
        state = json.loads(stored(estate, name))
        for resource in sorted(state["resources"], key=lambda resource: (resource["type"], resource["name"])):
            attributes = resource["instances"][0]["attributes"] if resource["type"] == "terraform_data" else {}
            objects.append([name, resource["type"], resource["name"], attributes])
        objects.append(state["outputs"])
    numbers: dict[str, int] = {}
    return UUID.sub(lambda id: str(numbers.setdefault(id[0], len(numbers))), json.dumps(objects, sort_keys=True))


def run(shape: Shape, scripts: list[str], s3_endpoint: str) -> tuple[list[Cost], str]:
    with tempfile.TemporaryDirectory() as scratch:
        estate = Estate(shape, Path(scratch).resolve(), s3_endpoint)
        estate.write()
        costs = [measure(script, estate.dir, ENV) for script in scripts[:2]]
        estate.edit()
        return [*costs, measure(scripts[2], estate.dir, ENV)], result(estate)


def cell(peer: list[float], ours: list[float], digits: int) -> str:
    theirs, own = statistics.median(peer), statistics.median(ours)
    return f"{theirs:.{digits}f} / {own:.{digits}f} = {theirs / max(own, 1e-9):.2f}×"


def compare(name: str, binary: str, tool: str, runs: int, s3_endpoint: str) -> None:
    shape, peer, ours = SHAPES[name], [], []
    for _ in range(runs):
        peer_costs, expected = run(shape, peer_scripts(shape, binary), s3_endpoint)
        our_costs, actual = run(shape, our_scripts(tool, binary), s3_endpoint)
        if actual != expected:
            sys.exit(f"{name}, {binary}: tfcompose and its peer ended with different states")
        peer.append(peer_costs)
        ours.append(our_costs)
    for job, theirs, own in zip(JOBS, zip(*peer), zip(*ours)):
        cells = [
            cell([getattr(cost, field) for cost in theirs], [getattr(cost, field) for cost in own], digits)
            for field, digits in [("wall", 2), ("cpu", 1), ("megabytes", 0)]
        ]
        print(f"| {name} | {binary} | {job} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; by default, all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--binary", help="only this one")
    parser.add_argument("--tool", required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        parser.error(f"no such shape: {', '.join(unknown)}")
    print("| Estate | Binary | Job | Wall, s | CPU, s | Peak memory, MB |\n|---|---|---|---|---|---|")
    for name in args.shapes or SHAPES:
        with slow_s3() if SHAPES[name].on_s3 else nullcontext("") as s3_endpoint:
            for binary in [args.binary] if args.binary else SHAPES[name].binaries:
                compare(name, binary, args.tool, args.runs, s3_endpoint)


main()
