//! The system prompt: the definition's own, where the agent stands, and the repository's instructions.

use std::path::Path;

use crate::definition::Definition;
use crate::project::Project;
use crate::record::Event;
use crate::tools::Session;

/// In each folder, the first of these that exists is used.
const INSTRUCTION_FILES: &[&str] = &["AGENTS.md", "CLAUDE.md"];

pub fn system(definition: &Definition, project: &Project, session: &Session) -> String {
    let mut sections = vec![definition.prompt.trim().to_owned(), surroundings(session)];
    if !definition.omit_instructions {
        let below = project.cwd.strip_prefix(&project.root).unwrap_or(Path::new(""));
        let mut folders: Vec<&Path> = below.ancestors().collect();
        folders.reverse();
        sections.extend(
            folders.into_iter().filter_map(|folder| instructions(project, folder, session)),
        );
    }
    sections.join("\n\n")
}

fn surroundings(session: &Session) -> String {
    let place =
        format!("Your working folder is {}. Relative paths start there.", session.cwd.display());
    match session.policy.writes_workspace() {
        true => format!(
            "{place} It is a sandboxed copy of the repository, and your changes are saved when you finish."
        ),
        false => format!("{place} It is read-only."),
    }
}

fn instructions(project: &Project, folder: &Path, session: &Session) -> Option<String> {
    INSTRUCTION_FILES.iter().map(|name| folder.join(name)).find_map(|path| {
        match project.read(&path) {
            Ok(text) => Some(format!(
                "The repository's instructions, from {}:\n\n{}",
                path.display(),
                text?.trim()
            )),
            Err(cause) => {
                session.journal.emit(Event::note(format!("left out {}: {cause}", path.display())));
                None
            }
        }
    })
}
