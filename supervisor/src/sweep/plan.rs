//! Expands a sweep file into its tasks, and chooses among them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use globset::{GlobBuilder, GlobSetBuilder};
use sha2::{Digest, Sha256};

use super::fields::Fault;
use super::file::SweepFile;
use super::repos::{self, Repo, Source};
use super::shard::Shard;
use super::spec::{RunOptions, Spec};
use super::task::{Place, Task};
use super::template::Values;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::rule::{closest, wildcard};
use crate::text::printable;
use crate::workspace::Oid;

const MAX_TASKS: usize = 100_000;
/// How many repositories are fetched at once.
const FETCHES: usize = 8;

pub struct Plan {
    /// Each comes after the one that it needs.
    pub tasks: Vec<Task>,
    pub places: Vec<Arc<Place>>,
    pub warnings: Vec<String>,
}

// Which tasks a start is for. The comments on fields are the command line's help.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Selection {
    /// Run only these tasks, and those that they need; * matches any text
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Start failed tasks afresh
    #[arg(long)]
    pub retry_failed: bool,
    /// Run one of N shares, and put its branches in --out as bundles
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

/// A spec, the one that it needs, and the repositories that it runs in.
struct Row {
    spec: Arc<Spec>,
    needs: Option<usize>,
    repos: Vec<Repo>,
}

pub fn digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))[..16].into()
}

impl Plan {
    /// Fetches and pins the repositories. One that fails leaves its tasks in the plan, to fail alone.
    pub async fn make(
        dirs: &Dirs,
        file: &SweepFile,
        pinned: &BTreeMap<String, Oid>,
        pin_name: &str,
    ) -> Result<Self> {
        let fault = |cause: Fault| Error::usage(format!("{}: {cause}", file.path.display()));
        let rows = rows(file).map_err(fault)?;
        let places = open(dirs, &rows, pinned, pin_name).await;
        let mut plan = Self {
            tasks: Vec::new(),
            places: places.values().cloned().collect(),
            warnings: Vec::new(),
        };
        if let Err(cause) = plan.expand(&rows, &places).await {
            plan.release().await;
            return Err(fault(cause));
        }
        Ok(plan)
    }

    /// The commit that each usable repository is pinned at.
    pub fn bases(&self) -> impl Iterator<Item = (String, Oid)> {
        self.places.iter().filter_map(|place| {
            Some((place.repo.key(), place.base.as_ref().ok()?.pin.as_ref()?.commit.clone()))
        })
    }

    /// Lets go of the pinned commits. A ref that stays behind does no harm.
    pub async fn release(&self) {
        let pins = self.places.iter().filter_map(|place| place.base.as_ref().ok()?.pin.clone());
        stream::iter(pins)
            .for_each_concurrent(FETCHES, |pin| async { drop(pin.release().await) })
            .await;
    }

    /// The indexes of the chosen tasks, in order.
    pub fn select(&self, selection: &Selection) -> Result<Vec<usize>> {
        let mut chosen = vec![selection.only.is_empty(); self.tasks.len()];
        for pattern in &selection.only {
            let matches = |task: &Task| {
                wildcard(pattern, &task.name)
                    || task.name.strip_prefix(pattern).is_some_and(|rest| rest.starts_with('/'))
            };
            let found: Vec<_> =
                (0..self.tasks.len()).filter(|&index| matches(&self.tasks[index])).collect();
            if found.is_empty() {
                let meant = closest(pattern, self.tasks.iter().map(|task| task.spec.name.as_str()));
                let advice = meant
                    .map_or("--dry-run lists them".into(), |name| format!("did you mean {name}?"));
                return Err(Error::usage(format!("no task matches --only {pattern:?}; {advice}")));
            }
            found.into_iter().for_each(|index| chosen[index] = true);
        }
        for (index, task) in self.tasks.iter().enumerate().rev() {
            if let Some(needed) = task.needs.filter(|_| chosen[index]) {
                chosen[needed] = true;
            }
        }
        let shard = selection.shard.unwrap_or_default();
        Ok((0..self.tasks.len())
            .filter(|&index| chosen[index] && shard.has(self.tasks[index].deal))
            .collect())
    }

    async fn expand(
        &mut self,
        rows: &[Row],
        places: &HashMap<Repo, Arc<Place>>,
    ) -> Result<(), Fault> {
        let mut made: HashMap<(usize, Values), usize> = HashMap::new();
        let (mut names, mut checked, mut deal) = (HashSet::new(), HashSet::new(), 0);
        for (number, Row { spec, needs, repos }) in rows.iter().enumerate() {
            let within = |cause: Fault| format!("task {}: {cause}", spec.name);
            let (before, combinations) =
                (self.tasks.len(), combinations(&spec.matrix).map_err(within)?);
            for place in repos.iter().map(|repo| &places[repo]) {
                let files = files(spec, place).await.map_err(within)?;
                if self.tasks.len() + files.len().saturating_mul(combinations.len()) > MAX_TASKS {
                    return Err(within(too_many()));
                }
                for combination in &combinations {
                    // This count depends on the file alone, so shards agree on it whatever each could fetch.
                    deal += usize::from(needs.is_none());
                    for (offset, file) in files.iter().enumerate() {
                        let mut values = vec![("repo".to_owned(), place.repo.name.clone())];
                        values.extend(
                            combination
                                .iter()
                                .cloned()
                                .chain(file.clone().map(|file| ("file".into(), file))),
                        );
                        let name = name(spec, &values[usize::from(repos.len() == 1)..]);
                        if !names.insert(name.clone()) {
                            return Err(format!("two tasks are called {name}"));
                        }
                        let needed = needs.map(|row| {
                            let found = made.get(&(row, shared(&rows[row].spec, &values))).copied();
                            found.ok_or_else(|| {
                                within(format!(
                                    "{name} has no task of {} with the same values to start from",
                                    rows[row].spec.name
                                ))
                            })
                        });
                        let needs = needed.transpose()?;
                        made.insert((number, shared(spec, &values)), self.tasks.len());
                        let deal = needs
                            .map_or_else(|| deal - 1 + offset, |needed| self.tasks[needed].deal);
                        let task = Task {
                            name,
                            spec: Arc::clone(spec),
                            place: Arc::clone(place),
                            values,
                            needs,
                            deal,
                        };
                        let arguments = task.arguments();
                        if checked.insert(digest(&arguments.join("\0"))) {
                            RunOptions::read(&arguments).map_err(within)?;
                        }
                        self.tasks.push(task);
                    }
                }
            }
            if self.tasks.len() == before {
                self.warnings.push(within("no file matches its `files`".into()));
            }
        }
        Ok(())
    }
}

/// The file's specs in their order, except that each is put after the one that it needs.
fn rows(file: &SweepFile) -> Result<Vec<Row>, Fault> {
    let by_name: HashMap<_, _> = file.specs.iter().map(|spec| (spec.name.as_str(), spec)).collect();
    let (mut rows, mut placed) = (Vec::<Row>::new(), HashMap::new());
    for first in &file.specs {
        let (mut chain, mut next) = (Vec::new(), Some(first));
        while let Some(spec) = next.filter(|spec| !placed.contains_key(&spec.name)) {
            if chain.len() == file.specs.len() {
                return Err(format!("task {}: its `needs` lead back to it", spec.name));
            }
            chain.push(spec);
            let find = |name: &String| {
                by_name.get(name.as_str()).copied().ok_or_else(|| {
                    format!("task {}: it needs {name:?}, and there is no such task", spec.name)
                })
            };
            next = spec.needs.as_ref().map(find).transpose()?;
        }
        for spec in chain.into_iter().rev() {
            let needs: Option<usize> = spec.needs.as_ref().map(|name| placed[name]);
            let repos = repositories(file, spec, needs.map(|row| &rows[row]));
            let repos = repos.map_err(|cause| format!("task {}: {cause}", spec.name))?;
            placed.insert(&spec.name, rows.len());
            rows.push(Row { spec: Arc::clone(spec), needs, repos });
        }
    }
    Ok(rows)
}

/// A task that needs another runs where that one does, on its base.
fn repositories(file: &SweepFile, spec: &Spec, needed: Option<&Row>) -> Result<Vec<Repo>, Fault> {
    let usual = needed.map_or(&file.repos, |row| &row.repos);
    let find = |word: &String| {
        let at = Repo::at(word, file.folder())?;
        match usual
            .iter()
            .find(|repo| repo.name == *word)
            .or_else(|| usual.iter().find(|repo| repo.source == at.source))
        {
            Some(repo) => Ok(repo.clone()),
            None if needed.is_none()
                && (word.contains(['/', ':']) || at.source.path().is_dir()) =>
            {
                Ok(at)
            }
            None => {
                let names: Vec<_> = usual.iter().map(|repo| repo.name.clone()).collect();
                Err(format!(
                    "{word:?} is not among its repositories: {}",
                    crate::workspace::some_of(&names)
                ))
            }
        }
    };
    let repos = match &spec.repos {
        Some(words) if words.is_empty() => return Err("repos: the list is empty".into()),
        Some(words) => words.iter().map(find).collect::<Result<_, _>>()?,
        None => usual.clone(),
    };
    let rebase = |repo: Repo| match (needed, &spec.base) {
        _ if spec.apply && matches!(repo.source, Source::Remote(_)) => {
            Err(format!("`apply` needs a checkout, and {} is not one", repo.name))
        }
        (Some(_), Some(_)) if spec.base != repo.base => {
            Err("it starts from the task that it needs, so it cannot have another `base`".into())
        }
        _ => Ok(Repo { base: spec.base.clone().or(repo.base), ..repo }),
    };
    repos.into_iter().map(rebase).collect()
}

async fn open(
    dirs: &Dirs,
    rows: &[Row],
    pinned: &BTreeMap<String, Oid>,
    pin_name: &str,
) -> HashMap<Repo, Arc<Place>> {
    let mut groups: HashMap<&Source, Vec<Repo>> = HashMap::new();
    for repo in rows.iter().flat_map(|row| &row.repos).collect::<HashSet<_>>() {
        groups.entry(&repo.source).or_default().push(repo.clone());
    }
    let open = |repos: Vec<Repo>| async move {
        let bases = repos::open(dirs, &repos, pinned, pin_name).await;
        stream::iter(repos.into_iter().zip(bases).map(|(repo, base)| {
            let named = |error: Error| Error {
                message: format!("repository {}: {error}", repo.name),
                ..error
            };
            (repo.clone(), Arc::new(Place { base: base.map_err(named), repo }))
        }))
    };
    stream::iter(groups.into_values()).map(open).buffer_unordered(FETCHES).flatten().collect().await
}

fn combinations(matrix: &[(String, Vec<String>)]) -> Result<Vec<Values>, Fault> {
    matrix.iter().try_fold(vec![Values::new()], |so_far, (name, values)| {
        if so_far.len().saturating_mul(values.len()) > MAX_TASKS {
            return Err(too_many());
        }
        let with = |start: &Values, value: &String| {
            start.iter().cloned().chain([(name.clone(), value.clone())]).collect()
        };
        Ok(so_far
            .iter()
            .flat_map(|start| values.iter().map(move |value| with(start, value)))
            .collect())
    })
}

/// The value of `file` for each task. A repository that cannot be listed gets one task, to fail.
async fn files(spec: &Spec, place: &Place) -> Result<Vec<Option<String>>, Fault> {
    let (Some(patterns), Ok(base)) = (&spec.files, &place.base) else { return Ok(vec![None]) };
    let (mut wanted, mut unwanted) = (GlobSetBuilder::new(), GlobSetBuilder::new());
    for pattern in patterns {
        let (set, pattern) = match pattern.strip_prefix('!') {
            Some(rest) => (&mut unwanted, rest),
            None => (&mut wanted, pattern.as_str()),
        };
        let glob =
            GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
        set.add(glob.map_err(|cause| format!("files: {cause}"))?);
    }
    let build = |set: GlobSetBuilder| set.build().map_err(|cause| format!("files: {cause}"));
    let (wanted, unwanted) = (build(wanted)?, build(unwanted)?);
    let pin = base
        .pin
        .as_ref()
        .ok_or_else(|| format!("files: {} is not a git repository", place.repo.name))?;
    let all = pin.files(&base.site.project.cwd).await.map_err(|error| error.message)?;
    let value = |path: std::path::PathBuf| match path.to_str() {
        // A program would take it for an option.
        Some(path) if path.starts_with('-') => Ok(Some(format!("./{path}"))),
        Some(path) => Ok(Some(path.to_owned())),
        None => {
            Err(format!("files: the name {path:?} is not UTF-8; leave it out with a `!` pattern"))
        }
    };
    all.into_iter()
        .filter(|path| wanted.is_match(path) && !unwanted.is_match(path))
        .map(value)
        .collect()
}

fn name(spec: &Spec, values: &[(String, String)]) -> String {
    let word = |value: &str| printable(value).replace('\n', "\\n").replace('\t', "\\t");
    values.iter().fold(spec.name.clone(), |name, (_, value)| name + "/" + &word(value))
}

/// Those of `values` that `spec` has too, in an order that no spec decides.
fn shared(spec: &Spec, values: &Values) -> Values {
    let has = |name: &str| {
        name == "repo"
            || (name == "file" && spec.files.is_some())
            || spec.matrix.iter().any(|(axis, _)| axis == name)
    };
    let mut shared: Values = values.iter().filter(|(name, _)| has(name)).cloned().collect();
    shared.sort();
    shared
}

fn too_many() -> Fault {
    format!("it takes the sweep past the limit of {MAX_TASKS} tasks")
}
