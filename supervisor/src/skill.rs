//! Skills: folders with a `SKILL.md`, found where each product keeps them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_sandbox::{Access, Grant};

use crate::config::{ORGANISATION, read_own};
use crate::confinement::Inputs;
use crate::definition::{Definition, fields_and_body, product_folders};
use crate::dirs::Dirs;
use crate::policy::{Action, Decision};
use crate::project::Project;
use crate::rule::{agent_name, closest};
use crate::text::one_line;

const FILE: &str = "SKILL.md";
const MAX_SKILLS: usize = 2000;

/// What some folders hold. Of two skills with one name, the one found first stays.
#[derive(Clone, Default)]
pub struct Library {
    skills: BTreeMap<String, Arc<Skill>>,
    /// The files that cannot be used, and why.
    pub faults: Vec<String>,
}

pub struct Skill {
    pub name: String,
    pub description: String,
    /// Whether a model may load it unasked.
    pub is_offered: bool,
    body: String,
    /// With its links resolved.
    folder: PathBuf,
    /// The folder of skills that it is in, if it is no link.
    shelf: Option<PathBuf>,
}

/// The skills that one agent has, each with the path of its folder in the sandbox.
#[derive(Clone, Default)]
pub struct Skills(Vec<(Arc<Skill>, PathBuf)>);

impl Library {
    pub fn discover(dirs: &Dirs, project: &Project) -> Self {
        let mut library = Self::default();
        library.add(&Path::new(ORGANISATION).join("skills"), None);
        let above = || project.cwd.ancestors().take_while(|above| above.starts_with(&project.root));
        // From home, the folders of a project are the user's own.
        let within = Some(project).filter(|project| !dirs.is_home(&project.root));
        for (folder, _) in product_folders("skills") {
            above().for_each(|above| library.add(&above.join(&folder), within));
        }
        library.add(&dirs.config.join("skills"), None);
        for folder in
            product_folders("skills").flat_map(|(project, user)| user.into_iter().chain([project]))
        {
            library.add(&dirs.home.join(folder), None);
        }
        library
    }

    /// No link leads a project's skill out of `within`.
    fn add(&mut self, shelf: &Path, within: Option<&Project>) {
        let Ok(entries) = fs::read_dir(shelf) else { return };
        if let Some(Err(cause)) =
            within.and_then(|it| Some(it.open(shelf.strip_prefix(&it.root).ok()?)))
        {
            return self.faults.push(format!("left out {}: {cause}", shelf.display()));
        }
        let mut folders: Vec<PathBuf> =
            entries.flatten().map(|entry| entry.path()).take(MAX_SKILLS).collect();
        folders.sort();
        for folder in folders {
            match Skill::read(&folder, within) {
                Ok(Some(skill)) => {
                    self.skills.entry(skill.name.clone()).or_insert(skill.into());
                }
                Ok(None) => {}
                Err(cause) => {
                    self.faults.push(format!("left out {}: {cause}", folder.join(FILE).display()))
                }
            }
        }
    }

    /// Adds those that are shipped beside `definition`, which win over others.
    pub fn with_own(&self, definition: &Definition, project: &Project) -> Self {
        let mut library = Self { faults: self.faults.clone(), ..Self::default() };
        let own = definition.source.path.as_deref().filter(|path| path.ends_with("agent.md"));
        for home in own.and_then(Path::parent).into_iter().chain(definition.source.plugin()) {
            library
                .add(&home.join("skills"), Some(project).filter(|it| home.starts_with(&it.root)));
        }
        library.skills = self.skills.clone().into_iter().chain(library.skills).collect();
        library
    }

    /// The skills that the policy allows, and the grants that make them readable. A folder whose own
    /// path the worktree covers appears below `spare`.
    pub fn lend(&self, agent: &Inputs, spare: &Path) -> (Skills, Vec<Grant>) {
        let is_allowed = |it: &&Arc<Skill>| {
            !matches!(agent.policy.check(&Action::Skill(&it.name)), Decision::Deny { .. })
        };
        let allowed: Vec<_> = self.skills.values().filter(is_allowed).collect();
        let is_whole = allowed.len() == self.skills.len();
        let (mut skills, mut grants) = (Skills::default(), Vec::new());
        for skill in allowed {
            let inside = skill.folder.strip_prefix(&agent.project.root).ok();
            let is_lent = |inside: &&Path| {
                !agent.dirs.is_home(&agent.project.root)
                    && agent.workspace.host_root().join(inside).join(FILE).is_file()
            };
            let place = match (inside.filter(is_lent), inside) {
                (Some(inside), _) => agent.workspace.root().join(inside),
                (None, Some(_)) => {
                    let grant = Grant {
                        source: skill.folder.clone(),
                        at: spare.join(&skill.name),
                        access: Access::Read,
                    };
                    grants.push(grant.clone());
                    grant.visible(agent.mode).to_owned()
                }
                (None, None) => {
                    // Each grant is a mount, so one for the shelf is much the cheaper.
                    let grant = Grant::new(
                        skill.shelf.as_ref().filter(|_| is_whole).unwrap_or(&skill.folder),
                        Access::Read,
                    );
                    grants.extend((!grants.contains(&grant)).then_some(grant));
                    skill.folder.clone()
                }
            };
            skills.0.push((Arc::clone(skill), place));
        }
        (skills, grants)
    }
}

impl Skill {
    fn read(folder: &Path, within: Option<&Project>) -> Result<Option<Self>, String> {
        let file = folder.join(FILE);
        let text = match within
            .and_then(|project| Some((project, file.strip_prefix(&project.root).ok()?)))
        {
            Some((project, inside)) => project.read(inside),
            None => read_own(&file),
        };
        let Some(text) = text.map_err(|cause| cause.to_string())? else { return Ok(None) };
        let real = folder.canonicalize().map_err(|cause| cause.to_string())?;
        // Its folder is lent whole, so a link must not pass off the checkout, with its secrets, as one.
        let is_shelved = |project: &Project| {
            real.strip_prefix(&project.root)
                .is_ok_and(|inside| inside.iter().any(|name| name == "skills"))
        };
        if !within.is_none_or(is_shelved) {
            return Err("a link leads out of the project's skills folders".into());
        }
        let text = text.replace("\r\n", "\n");
        let (fields, body) = fields_and_body(&text).map_err(|cause| cause.to_string())?;
        let field = |key: &str| fields.iter().find(|(name, _)| name == key).map(|(_, value)| value);
        let names = [
            field("name").and_then(|it| it.as_str()),
            folder.file_name().and_then(|it| it.to_str()),
        ];
        let name = names
            .into_iter()
            .flatten()
            .map(agent_name)
            .find(|name| (1..=128).contains(&name.len()));
        let description = field("description").and_then(|it| it.as_str()).or(body.lines().next());
        Ok(Some(Self {
            name: name.ok_or("it needs a name of 1 to 128 letters, digits and hyphens")?,
            description: one_line(description.unwrap_or_default(), 1024),
            is_offered: field("disable-model-invocation")
                .is_none_or(|it| it == false || it == "false"),
            body: body.into(),
            shelf: real.parent().filter(|_| !folder.is_symlink()).map(Into::into),
            folder: real,
        }))
    }
}

impl Skills {
    pub fn iter(&self) -> impl Iterator<Item = &Skill> {
        self.0.iter().map(|(skill, _)| &**skill)
    }

    /// A skill and its instructions, by its name, `plugin:name`, or the path of its folder.
    pub fn load(&self, typed: &str, arguments: &str) -> Result<(&Skill, String), String> {
        let last = typed.trim_end_matches(FILE).trim_end_matches('/').rsplit(['/', ':']).next();
        let name = agent_name(last.unwrap_or_default());
        let is_filed = |skill: &Skill| {
            skill.folder.file_name().is_some_and(|it| agent_name(&it.to_string_lossy()) == name)
        };
        let found = self
            .0
            .iter()
            .find(|it| it.0.name == name)
            .or_else(|| self.0.iter().find(|it| is_filed(&it.0)));
        let Some((skill, place)) = found else {
            let meant = closest(&name, self.iter().map(|it| it.name.as_str()));
            let advice = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
            return Err(format!("this agent has no skill {:?}{advice}", one_line(typed, 200)));
        };
        let place = place.to_string_lossy();
        let body =
            skill.body.replace("${CLAUDE_SKILL_DIR}", &place).replace("$ARGUMENTS", arguments);
        Ok((skill, format!("The skill {}, whose files are in {place}:\n\n{body}", skill.name)))
    }
}
