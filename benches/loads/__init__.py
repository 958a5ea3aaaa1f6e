"""The suite `loads`: memory, disk, stalls and growth on the shapes of real work, under a cap on memory.

| Module                                           | Job                                                |
|--------------------------------------------------|----------------------------------------------------|
| `memory`, `disk`, `queues`, `growth`, `stalls`   | the cases, by what they are about                  |
| `durable`                                        | those about handlers' waits and journals           |
| `conversations`                                  | those about long conversations, and many at once   |
| `search`                                         | those about searching knowledge, on both stores    |
| `case`                                           | what a case is, and the `Bench` on which it runs   |
| `agents`                                         | the worker that serves their steps                 |
| `server`, `cap`                                  | the server, watched and held to its cap            |
| `suite`, `report`                                | run each case at two sizes, and lay out the result |
"""
