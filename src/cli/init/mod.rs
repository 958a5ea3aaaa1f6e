//! `ripieno init`: a first team, with its plans, an agent and a test.

pub mod model;

use std::{fs, path::PathBuf};

use clap::{Args, ValueEnum};
use ripieno_plan::editor_schema;

use self::model::{CONFIG_FILE, Choice, HOW_TO_GET_A_MODEL};
use super::{
    env_file::{ENV_FILE, Variables},
    exit::Stop,
    show::plain,
};

#[derive(Args)]
pub struct Init {
    /// It is made if it is missing
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[arg(long, default_value = "python", ignore_case = true)]
    lang: Language,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Python,
    Go,
}

pub fn schema() -> String {
    format!("{:#}", editor_schema())
}

pub fn init(Init { dir, lang }: Init) -> Result<(), Stop> {
    let (code, steps): (&[(&str, &str)], _) = match lang {
        Language::Python => (
            &[("agent.py", include_str!("agent.py")), ("test_agent.py", include_str!("test_agent.py"))],
            "Next, in that folder:\n  ripieno dev\n\
             agent.py needs ripieno's Python SDK: its wheel, or `pip install CHECKOUT/clients/python`. `pytest` runs its test.",
        ),
        Language::Go => (
            &[
                ("go.mod", "module agent\n\ngo 1.26.0\n"),
                ("agent.go", include_str!("agent.go")),
                ("agent_test.go", include_str!("agent_test.go")),
            ],
            "Next, in that folder, with ripieno's checkout in place of CHECKOUT:\n  \
             go mod edit -require ripieno@v0.0.0 -replace ripieno=CHECKOUT/clients/go\n  \
             go mod tidy\n  go test\n  ripieno dev",
        ),
    };
    let schema = schema() + "\n";
    let common = [
        ("assistant.yaml", include_str!("assistant.yaml")),
        ("plan.yaml", include_str!("plan.yaml")),
        ("plan.schema.json", &schema),
        (".env.example", include_str!("env.example")),
    ];
    let mut files: Vec<_> = common.iter().chain(code).map(|(name, text)| (dir.join(name), *text)).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| fs::symlink_metadata(path).is_ok()) {
        return Err(Stop::Usage(format!(
            "{} already exists, so nothing was written; name another folder",
            path.display()
        )));
    }
    if fs::symlink_metadata(dir.join(".gitignore")).is_err() {
        files.push((dir.join(".gitignore"), include_str!("gitignore")));
    }
    for (path, text) in &files {
        let written = fs::create_dir_all(&dir).and_then(|()| fs::write(path, text));
        written.map_err(|error| Stop::Usage(format!("cannot write {}: {error}", path.display())))?;
        eprintln!("wrote {}", plain(&path.to_string_lossy()));
    }
    // A mistake in `.env` is for `dev` to report.
    let (variables, config) = (Variables::read(&dir.join(ENV_FILE)).unwrap_or_default(), dir.join(CONFIG_FILE));
    if let Some(choice) = Choice::from_keys(&variables) {
        choice.write_config(&config)?;
    } else if !config.exists() && variables.get("OPENAI_BASE_URL").is_none() {
        eprintln!("\n{HOW_TO_GET_A_MODEL}");
    }
    let run = r#"ripieno run plan.yaml --input '{"text": "The server keeps the log, and the log keeps the work."}'"#;
    eprintln!("\n{steps}\n\nWhile that runs, this needs no model:\n  {run}");
    Ok(())
}
