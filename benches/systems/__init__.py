"""The systems that can be measured. Each module has:

    version() -> str
    async trial(folder, variant, sizes) -> dict[str, float], with the names of `workloads.UNITS`

A variant is the name of a workload, with `/SETUP` after it if the system runs that in several ways.
For the set-up `postgres`, a server is started outside the peer's environment: see `BENCH_POSTGRES_URL`.
To add a peer, write NAME.py, pin its packages in NAME.txt, and list it in `SUITES`.
"""

# These modules run ripieno. The floor is neither ripieno nor a peer.
OWN = ("ripieno", "scale")

# The trials of each suite, as system and variant.
SUITES = {
    "agents": [
        ("ripieno", "agent-loop"),
        ("restate", "agent-loop"),
        ("dbos", "agent-loop/postgres"),
        ("langgraph", "agent-loop/list"),
        ("langgraph", "agent-loop/delta"),
        ("ripieno", "steps"),
        ("restate", "steps"),
        ("dbos", "steps/sqlite"),
        ("dbos", "steps/postgres"),
        ("ripieno", "streams"),
    ],
    "python": [
        ("ripieno", "python"),
        ("restate", "python"),
        ("autogen", "python"),
        ("langgraph", "python/async"),
        ("langgraph", "python/threads"),
        ("ripieno", "postgres-far"),
    ],
    "go": [
        ("ripieno", "go"),
        ("floor", "go"),
        ("ripieno", "postgres-1"),
        ("river", "postgres-1"),
        ("ripieno", "postgres-3"),
    ],
    "gateway": [("ripieno", "gateway"), ("tensorzero", "gateway")],
    "scale": [("scale", "fan-out"), ("scale", "store"), ("scale", "crowd"), ("scale", "waiting")],
    "soak": [("scale", "soak")],
}
