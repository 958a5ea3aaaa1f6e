"""Agents that work together: flow, failure, patterns, messages, memory and people.

Most files define their agents on a `Crew`, beside the tests that use them. `agents/` has the Python and Go
programs for the plans in `plans/`.
"""
