//! `ripieno init`: a first plan, agent and test.

use std::{fs, path::PathBuf};

use clap::{Args, ValueEnum};
use ripieno_plan::editor_schema;

use super::{exit::Stop, show::plain};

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
            "pip install CHECKOUT/clients/python pytest\n  pytest\n  python agent.py &",
        ),
        Language::Go => (
            &[
                ("go.mod", "module agent\n\ngo 1.26.0\n"),
                ("agent.go", include_str!("agent.go")),
                ("agent_test.go", include_str!("agent_test.go")),
            ],
            "go mod edit -require ripieno@v0.0.0 -replace ripieno=CHECKOUT/clients/go\n  go mod tidy && go test\n  go run . &",
        ),
    };
    let schema = schema() + "\n";
    let common = [
        ("plan.yaml", include_str!("plan.yaml")),
        ("plan.schema.json", &schema),
        (".env.example", include_str!("env.example")),
    ];
    let files: Vec<_> = common.iter().chain(code).map(|(name, text)| (dir.join(name), text)).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| fs::symlink_metadata(path).is_ok()) {
        return Err(Stop::Usage(format!(
            "{} already exists, so nothing was written; name another folder",
            path.display()
        )));
    }
    for (path, text) in &files {
        let written = fs::create_dir_all(&dir).and_then(|()| fs::write(path, text));
        written.map_err(|error| Stop::Usage(format!("cannot write {}: {error}", path.display())))?;
        eprintln!("wrote {}", plain(&path.to_string_lossy()));
    }
    let run = r#"ripieno run plan.yaml --input '{"text": "The server keeps the log, and the log keeps the work."}'"#;
    eprintln!("\nIn that folder, with ripieno's checkout in place of CHECKOUT:\n  {steps}\n  {run}");
    Ok(())
}
