"""The shape of the Rust source: which module may use which, and which must stay pure."""

import re

import pytest
from harness.environment import ROOT

SOURCE = ROOT / "src"

# A module may use those of the layers above its own.
LAYERS = [
    {"types"},
    {"ledger", "grounding"},
    {"plan"},
    {"task"},
    {"journal", "quality"},
    {"store", "telemetry"},
    {"engine"},
    {"gateway", "tools", "auth"},
    {"prompt", "outside"},
    {"resident"},
    {"api"},
    {"server"},
]
PURE = {"types", "ledger", "grounding", "plan", "task", "journal", "quality"}

MAY_USE = {
    module: set().union(*LAYERS[:depth]) | (set() if module in PURE else {"tls", "setting"})
    for depth, layer in enumerate(LAYERS)
    for module in layer
}
MAY_USE["api"].add("proto")
MAY_USE["server"].add("proto")
MAY_USE |= {
    "proto": {"types"},
    "tls": {"types"},
    "setting": {"types"},
    "cli": {"proto", "setting", "types", "plan", "journal", "server"},
}

# Matched against each path as it is written, and against what each `use` expands to.
IMPURE = re.compile(
    r"""(tokio\w*|rand\w*|getrandom|rusqlite|reqwest|tonic\w*|std::(fs|net|env|process|thread))(::|$)
    | (.*::)? (Instant(::|$) | (SystemTime|Timestamp|Zoned)::now | Uuid::(new_v4|now_v7))""",
    re.VERBOSE,
)

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.VERBOSE | re.DOTALL,
)
# rustfmt closes a block at the indentation at which it opened.
_TEST_ITEM = re.compile(r"^( *)#\[cfg\(test\)\]\n[^{;]*(?:;|\{\}|\{.*?^\1\})", re.MULTILINE | re.DOTALL)
_TEST_FILE = re.compile(r"#\[cfg\(test\)\]\s*(?:pub\S* )?mod (\w+);")
_INNERMOST_GROUP = re.compile(r"([\w:]+::)\{([^{}]*)\}")


def paths_in(source):
    """Every `a::b` outside comments, literals and test code, with the groups of a `use` written out."""
    code = _TEST_ITEM.sub("", _COMMENT_OR_LITERAL.sub(" ", source))
    while _INNERMOST_GROUP.search(code):
        code = _INNERMOST_GROUP.sub(
            lambda group: re.sub(r"(^|,)\s*(?=\w)", rf"\1 {group[1]}", group[2]), code
        )
    return set(re.findall(r"\w+(?:::\w+)+|(?<=\buse )\w+", code))


def modules_used(file, source):
    """The other top-level modules that a file names. `file` is relative to `src/`."""
    here = [part for part in file.removesuffix(".rs").split("/") if part != "mod"]
    root = re.compile(rf"(?:crate::|{'super::' * len(here)})(\w+)")
    return {found[1] for path in paths_in(source) if (found := root.match(path))} - {here[0]}


def impurities(source):
    return {path for path in paths_in(source) if IMPURE.match(path)}


def files_of(module):
    """The text of each file of a module that is not test code, by its path."""
    files = {
        path: path.read_text("utf-8")
        for path in [*SOURCE.glob(f"{module}.rs"), *SOURCE.glob(f"{module}/**/*.rs")]
    }
    tests = [
        (path.parent if path.stem == "mod" else path.with_suffix("")) / name
        for path, source in files.items()
        for name in _TEST_FILE.findall(source)
    ]
    kept = {
        str(path.relative_to(SOURCE)): source
        for path, source in files.items()
        if not any(path.with_suffix("").is_relative_to(test) for test in tests)
    }
    assert kept, f"src/{module} has no files"
    return kept


@pytest.mark.parametrize("module", sorted({path.stem for path in SOURCE.glob("[!.]*")} - {"main"}))
def test_a_module_uses_only_the_layers_above_it(module):
    assert module in MAY_USE, f"give src/{module} a place in LAYERS and in docs/architecture.md"
    wrong = {file: modules_used(file, source) - MAY_USE[module] for file, source in files_of(module).items()}

    assert {file: names for file, names in wrong.items() if names} == {}


@pytest.mark.parametrize("module", sorted(PURE))
def test_a_pure_module_has_no_io_clock_or_randomness(module):
    assert {file: found for file, source in files_of(module).items() if (found := impurities(source))} == {}


@pytest.mark.parametrize(
    ("file", "source", "expected"),
    [
        (
            "task/turn.rs",
            "use crate::{\n    plan::{Plan, Step},\n    store,\n    task::Event,\n};",
            "plan store",
        ),
        ("task/turn.rs", "fn f() { crate::engine::start(); super::state::new(); }", "engine"),
        ("task/turn.rs", "use super::super::api;", "api"),
        ("task/mod.rs", "use super::{api::Guard, cli};", "api cli"),
        ("task/turn.rs", '// crate::api\nconst A: (char, &str) = (\'"\', "crate::cli");', ""),
        ("task/turn.rs", "#[cfg(test)]\nmod tests {\n    use crate::{api};\n}\nuse crate::cli;", "cli"),
    ],
)
def test_an_import_is_seen_however_it_is_written(file, source, expected):
    assert modules_used(file, source) == set(expected.split())


@pytest.mark.parametrize(
    "source",
    [
        "use std::{fmt, fs};",
        "use std::{net::{IpAddr, TcpStream}};",
        "use std::time::{Duration, Instant};",
        "use rand as dice;",
        "fn f() { std::env::var(NAME); }",
        "fn f() { std::time::SystemTime::now(); }",
        "#[cfg(test)]\nmod tests;\nfn f() { tokio::spawn(g()); }",
        "fn f(db: &rusqlite::Connection) {}",
    ],
)
def test_an_impurity_is_seen_however_it_is_written(source):
    assert impurities(source)
