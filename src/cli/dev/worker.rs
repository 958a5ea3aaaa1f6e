//! Chooses the worker's command, and starts it.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
};

use tokio::process::Command;

use crate::cli::{env_file::Variables, exit::Stop, process_tree::ProcessTree, show::plain};

/// The command that runs the folder's agent file, if it has one. `ripieno` is this program's path.
pub fn default_command(ripieno: &Path) -> Option<Vec<OsString>> {
    let first_of = |names: [&'static str; 2]| names.into_iter().find(|name| Path::new(name).is_file());
    match first_of(["agent.py", "agents.py"]) {
        Some(file) => Some(vec![python(ripieno).into(), file.into()]),
        None => first_of(["agent.go", "main.go"]).map(|_| ["go", "run", "."].map(OsString::from).into()),
    }
}

fn python(ripieno: &Path) -> PathBuf {
    let active = env::var_os("VIRTUAL_ENV").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    // `uv tool install` and pipx put a link on the PATH.
    let installed_in = ripieno.canonicalize().ok().and_then(|file| Some(file.parent()?.parent()?.to_owned()));
    let (within, names) =
        if cfg!(windows) { ("Scripts/python.exe", ["python", "py"]) } else { ("bin/python", ["python3", "python"]) };
    let environments = [active, Some(".venv".into()), installed_in].into_iter().flatten();
    let pythons = environments.filter(|folder| folder.join("pyvenv.cfg").is_file()).map(|folder| folder.join(within));
    let on_path = names.into_iter().filter_map(|name| which::which(name).ok());
    pythons.chain(on_path).find(|python| python.is_file()).unwrap_or_else(|| names[0].into())
}

pub fn start(words: &[OsString], server: &str, variables: &Variables) -> Result<ProcessTree, Stop> {
    let shown = plain(&words.join(" ".as_ref()).to_string_lossy());
    let unable = |why: &dyn std::fmt::Display| Stop::Usage(format!("cannot run the worker `{shown}`: {why}"));
    let (program, arguments) = words.split_first().ok_or_else(|| unable(&"its command is empty"))?;
    // This also finds the `.cmd` files of Windows.
    let mut command = Command::new(which::which(program).map_err(|_| unable(&"there is no such program"))?);
    // It is not in the terminal's foreground, where reading would suspend it.
    command.args(arguments).stdin(Stdio::null());
    command.env("PYTHONUNBUFFERED", "1").envs(&variables.from_file).env("RIPIENO_SERVER", server);
    if let Some(key) = variables.get("RIPIENO_KEY").or_else(|| variables.get("RIPIENO_ADMIN_KEY")) {
        command.env("RIPIENO_KEY", key);
    }
    let worker = ProcessTree::spawn(command).map_err(|error| unable(&error))?;
    eprintln!("started the worker: {shown}");
    Ok(worker)
}
