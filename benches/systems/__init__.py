"""The systems that can be measured. Each module has:

    version() -> str
    async trial(folder, variant, sizes) -> dict[str, float], with the names of `workloads.UNITS`

To add a peer, write NAME.py, pin its packages in NAME.txt, and list it in `SUITES`.
"""

# The trials of each suite, as system and variant.
SUITES = {
    "python": [
        ("ripieno", "python"),
        ("restate", "calls"),
        ("autogen", "grpc"),
        ("langgraph", "async"),
        ("langgraph", "threads"),
    ],
    "agents": [("ripieno", "agent-loop"), ("ripieno", "steps"), ("ripieno", "streams")],
    "go": [("ripieno", "go"), ("floor", "tonic"), ("ripieno", "postgres-1"), ("ripieno", "postgres-3")],
    "gateway": [("ripieno", "gateway"), ("litellm", "proxy")],
    "scale": [("scale", "fan-out"), ("scale", "store"), ("scale", "crowd"), ("scale", "waiting")],
    "soak": [("scale", "soak")],
}
