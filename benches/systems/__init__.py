"""The systems that can be measured.

To add a peer, list it in `PEERS`, pin its packages in NAME.txt, and write NAME.py with:

    version() -> str
    start(folder, variant, sizes), an async context manager that gives a `workloads.Driver`
"""

# Each peer's variants. All are measured, and the best stands for it on each workload.
PEERS = {
    "langgraph": ("async", "threads"),
}
