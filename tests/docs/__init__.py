"""Runs the examples in the READMEs and under docs/.

Words after a fence's language say what to do with it, as in "```sh run". Renderers ignore them.

    yaml            with a top-level `steps`, it is a plan, and `ripieno check` must accept it
    yaml invalid    `ripieno check` must refuse it
    toml            it is a config, and a server must start on it
    … skip          is left alone: for a config that needs files which the page does not make, say
    … file=NAME     is also written to NAME in the page's folder
    … append=NAME   is added to the end of NAME
    sh run          runs in bash, and every command in it must succeed
    python run      runs as a program, with the SDK installed
    go run          runs as `package main`, in a module that has the SDK
    … background    in place of `run`: runs until the page ends, as a worker does
    … model         beside `run` or `background`: the server has the real local model, as `small`
    … scripted      likewise, but the model is `default`, and answers as `models.py` says for the page
    … server        beside `background`: starts the page's server itself, with `ripieno dev` or `serve`.
                    A later one first stops it, as Ctrl-C would. Beside `output`: the lines are that server's
    text output     each of its lines must occur in what the last `run` printed; `…` matches anything

Each page is one test. Its blocks run from top to bottom in one empty folder, with `ripieno` and
`python` on PATH and a fresh server without keys in RIPIENO_SERVER. In what runs, `localhost:7717`
and `127.0.0.1:7717` stand for that server. The checkout's `clients` and `examples` are linked into
the folder. As in a terminal, a `cd` or an `export` in `sh run` holds for the later blocks. Any other
block is not run.
"""
