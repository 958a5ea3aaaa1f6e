"""Real processes under load and faults, held to the promises of docs/guarantees.md.

    make chaos ARGS="--faults 200 --store postgres --seed 7"

| Module      | Job                                                                     |
|-------------|-------------------------------------------------------------------------|
| `plans`     | the tasks of the load, and what each may come to                        |
| `clients`   | submit, signal, cancel and watch through any node, noting what they hear |
| `talker`    | holds a conversation, and sends its messages in bursts                  |
| `latecomer` | a worker that answers attempts which it knows to have ended             |
| `publisher` | keeps a schedule running, and publishes messages until they are taken   |
| `faults`    | kill, freeze, restart, redeploy and fill things                         |
| `restores`  | restore a backup, and note what was lost with it                        |
| `run`       | one run from start to end, which yields the `evidence`                  |
| `checker`   | finds violations in the evidence, and knows nothing else                |
| `turns`     | the checker's rules for conversations                                   |
| `triggers`  | the checker's rules for schedules and topics                            |
| `report`    | counts what a run exercised                                             |

The seed fixes the tasks and the faults with their order and length, but not how processes interleave.
"""
