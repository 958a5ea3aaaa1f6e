"""Real servers, stores, workers and sockets for end-to-end tests.

A test takes the `rig` fixture, and so runs once on SQLite and once on PostgreSQL:

    from harness.api import pb
    from harness.waiting import until

    def test_a_task_outlives_its_server(rig):
        server = rig.server('[server]\\nlease = "1s"')
        worker = rig.worker(server, {"echo": {"slots": 2}}, language="go")
        task_id = server.submit("name: t\\nsteps: {a: {agent: echo, input: {gate: g}}}")
        until(lambda: worker.started(task_id))
        server.kill()
        server.start()
        worker.open_gate("g")
        assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED

| Module        | Gives                                                                    |
|---------------|--------------------------------------------------------------------------|
| `rig`         | `Rig`, which starts each of the things below and ends them afterwards    |
| `server`      | `Server`: one node, its signals, logs, command line, tasks and events    |
| `api`         | `Api`, every RPC as a method; `pb`, every message; `refusal`             |
| `stores`      | a fresh SQLite file or PostgreSQL database, and SQL on it                |
| `backups`     | `back_up` and `restore`, for either store                                |
| `postgres`    | `Postgres`, a real one that can be restarted                             |
| `workers`     | SDK worker processes in Python and Go, whose agents follow their input   |
| `raw_worker`  | `RawWorker`, the worker's stream driven frame by frame                   |
| `provider`    | `Provider`, a scripted OpenAI and Anthropic endpoint                     |
| `kinds`       | each real provider's rules (`refusals`) and replies (`dialects`)         |
| `proxy`       | `Proxy`, which cuts or stalls TCP connections                            |
| `process`     | `Process` and `cli`, for any other program                               |
| `terminal`    | `Terminal`, a pty with its screen                                        |
| `browser`     | `chromium()`, for Playwright                                             |
| `crew`        | `Crew`, agents inside the test's process, and `Desk`, which starts tasks |
| `tools`       | `tool(name)`, the path of grpcurl, nginx or a PostgreSQL program         |
| `waiting`     | `until(condition)`                                                       |
| `environment` | `ROOT`, `BINARY`, and the variables that children get                    |

The binary under test is `$RIPIENO_BIN`, or else `target/debug/ripieno`.
"""
