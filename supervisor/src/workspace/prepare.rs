//! The order in which a worktree is made ready: a fresh checkout, the changes laid over it, its
//! dependencies, and its git directory.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cordon_sandbox::{Access, Grant, Mode};

use super::carry::{self, Carried, Scrubbed, Source};
use super::checkout::{self, Checkout};
use super::folder::Folder;
use super::git::both;
use super::manifest::Manifest;
use super::patterns::Patterns;
use super::plan::{Part, Plan, Tree};
use super::pool::{self, Contents, Slot};
use super::start::Launch;
use super::status::Status;
use super::trash::Trash;
use super::work::{Lease, count};
use super::{Options, Workspace, layer, private, setup, times};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::project::Project;

/// A tree that is a fresh checkout, apart from the carried folders that it still has.
struct Fresh {
    slot: Slot,
    manifests: Vec<Manifest>,
    held: Held,
}

/// The carried folders that a tree has from its last run, each with where it was copied from.
type Held = BTreeMap<PathBuf, (PathBuf, Scrubbed)>;

pub fn prepare(
    dirs: &Dirs,
    project: &Project,
    id: &str,
    options: &Options,
    mode: Mode,
) -> Result<Workspace> {
    if !options.protect.is_empty() {
        Patterns::new("protect", &options.protect)?;
    }
    let Launch { parts, statuses, mut notes } = Launch::decide(dirs, project, options)?;
    let mut plan = Plan {
        token: pool::token(),
        id: id.into(),
        saves: options.saves && options.writable,
        keep_commits: options.keep_commits,
        protect: options.protect.clone(),
        reuse: options.reuse,
        contents: Contents::default(),
        setup: None,
        parts,
    };
    for prefix in plan.parts.iter().map(|part| part.prefix.clone()).collect::<Vec<_>>() {
        Part::add_hole(&mut plan.parts, &prefix);
    }
    plan.contents.flavour = flavour(&plan, mode);
    plan.contents.commits = plan.parts.iter().map(|part| part.origin.clone()).collect();

    let pinned: Vec<_> =
        plan.parts.iter().filter(|part| part.pinned).map(|part| part.repository.clone()).collect();
    let made = make(dirs, plan, &statuses, options, mode);
    let (tree, grants) = made.inspect_err(|_| {
        pinned
            .iter()
            .for_each(|repository| drop(repository.set_refs(&[(Part::result_ref(id), None)])));
    })?;
    notes.insert(0, describe(&tree.plan.parts[0], &statuses));

    let (host_root, root) = (tree.slot.tree(), grants[0].visible(mode).to_owned());
    let below =
        project.cwd.strip_prefix(&tree.plan.parts[0].repository.root).unwrap_or(Path::new(""));
    // The caller's folder may be ignored or empty, and so not in the tree.
    let has_cwd = Folder::open(&host_root).and_then(|top| top.make(below)).is_ok();
    Ok(Workspace {
        cwd: if has_cwd { root.iter().chain(below).collect() } else { root.clone() },
        root,
        host_root,
        grants,
        notes,
        needs_setup: tree.plan.setup.is_some(),
        lease: Some(Lease { token: tree.plan.token.clone(), slot: tree.slot.path.clone() }),
        tree: Arc::new(Mutex::new(Some(tree))),
    })
}

fn make(
    dirs: &Dirs,
    plan: Plan,
    statuses: &[Status],
    options: &Options,
    mode: Mode,
) -> Result<(Tree, Vec<Grant>)> {
    let mut trash = Trash::new(&dirs.state);
    // A part with changes to carry is pinned when its snapshot is made.
    let pin = || {
        let ready = plan
            .parts
            .iter()
            .zip(statuses)
            .filter(|(part, status)| part.pinned && !layer::needs_snapshot(part, status));
        ready.into_iter().try_for_each(|(part, _)| {
            part.repository.set_refs(&[(Part::result_ref(&plan.id), Some(part.start.clone()))])
        })
    };
    let ((), Fresh { slot, manifests, held }) =
        both(pin, || acquire(&dirs.state, &plan, &mut trash))?;
    let mut tree = Tree { state: dirs.state.clone(), slot, plan };
    match furnish(&mut tree, manifests, held, statuses, options, mode) {
        Ok(grants) => Ok((tree, grants)),
        Err(error) => tree.slot.discard(&mut trash).and(Err(error)),
    }
}

/// A digest of what decides how the same commit is checked out. Files that were never flushed can
/// be lost in a crash with their stamps intact, so a tree is not trusted across boots.
fn flavour(plan: &Plan, mode: Mode) -> String {
    let boot =
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| pool::token());
    let part = |part: &Part| {
        let repository = &part.repository;
        format!(
            "{:?}",
            (&part.prefix, &repository.settings, &repository.attributes, &repository.sparse)
        )
    };
    pool::digest(format!(
        "{} {boot} {mode:?} {}",
        env!("CARGO_PKG_VERSION"),
        plan.parts.iter().map(part).collect::<String>()
    ))
}

fn acquire(state: &Path, plan: &Plan, trash: &mut Trash) -> Result<Fresh> {
    let pool = pool::pool(state, &plan.parts[0].repository.root);
    if let Some((slot, contents)) = plan.reuse.then(|| Slot::take(&pool)).flatten() {
        match renew(&slot, &contents, plan, trash) {
            Ok((manifests, held)) => return Ok(Fresh { slot, manifests, held }),
            Err(_) => slot.discard(trash)?,
        }
    }
    pool::evict(state, trash);
    let slot = Slot::create(&pool)?;
    let check_out = |part: &Part| {
        let top = Folder::open(&slot.tree()).and_then(|tree| tree.make(&part.prefix));
        Checkout {
            slot: &slot,
            part,
            top: &top.context(|| format!("cannot create {}", part.prefix.display()))?,
        }
        .whole()
    };
    match plan.parts.iter().map(check_out).collect() {
        Ok(manifests) => Ok(Fresh { slot, manifests, held: BTreeMap::new() }),
        Err(error) => slot.discard(trash).and(Err(error)),
    }
}

/// Makes an idle tree fresh. All of the last agent's is gone before git is started on any part.
fn renew(
    slot: &Slot,
    contents: &Contents,
    plan: &Plan,
    trash: &mut Trash,
) -> Result<(Vec<Manifest>, Held)> {
    if contents.flavour != plan.contents.flavour {
        return Err(Error::failed("it was checked out under other settings"));
    }
    let mut parts = plan.parts.clone();
    contents.carried.keys().for_each(|path| Part::add_hole(&mut parts, path));
    let mut scrub = || {
        let tree = Folder::open(&slot.tree())?;
        let mut scrubbed = Vec::new();
        for part in &parts {
            let top = tree.below(&part.prefix)?.ok_or(io::ErrorKind::NotFound)?;
            let manifest = Manifest::load(&slot.file(part.number, "manifest"))?;
            fs::metadata(slot.file(part.number, "index"))?;
            let changes = checkout::scrub(slot, &top, &manifest, &part.holes, trash)?;
            scrubbed.push((top, manifest, changes));
        }
        let mut held = Held::new();
        for (path, source) in &contents.carried {
            let copy = Carried { slot, tree: &tree, path }.scrub(trash)?;
            held.extend(copy.map(|copy| (path.clone(), (source.clone(), copy))));
        }
        io::Result::Ok((scrubbed, held))
    };
    let (scrubbed, held) = scrub().context(|| "cannot undo the last run")?;
    let mut manifests = Vec::new();
    for ((part, commit), (top, manifest, changes)) in
        parts.iter().zip(&contents.commits).zip(scrubbed)
    {
        manifests.push(
            Checkout { slot, part, top: &top }.by_difference(commit, manifest, changes, trash)?,
        );
    }
    Ok((manifests, held))
}

/// Turns a fresh checkout into what the agent sees, and returns its grants.
fn furnish(
    tree: &mut Tree,
    mut manifests: Vec<Manifest>,
    mut held: Held,
    statuses: &[Status],
    options: &Options,
    mode: Mode,
) -> Result<Vec<Grant>> {
    let Tree { state, slot, plan } = tree;
    let doing = || format!("cannot prepare {}", slot.tree().display());
    let (top, mut trash) = (Folder::open(&slot.tree()).context(doing)?, Trash::new(state));
    let repository = plan.parts[0].repository.clone();
    let at = if repository.is_bare() { slot.tree() } else { repository.root.clone() };
    let access = if options.writable { Access::Write } else { Access::Read };
    let mut grants = vec![Grant { source: slot.tree(), at, access }];
    let root = grants[0].visible(mode).to_owned();
    plan.reuse &= top.keeps_ctime().context(doing)?;

    let mut tops = Vec::new();
    for (part, status) in plan.parts.iter_mut().zip(statuses) {
        tops.push(top.make(&part.prefix).context(doing)?);
        layer::list(part, status)?;
    }
    let laid: Vec<_> = plan
        .parts
        .iter()
        .flat_map(|part| part.laid.iter().map(|(path, _)| part.prefix.join(path)))
        .collect();
    let is_free =
        |path: &Path| !laid.iter().any(|laid| laid.starts_with(path) || path.starts_with(laid));
    for (path, _) in held.extract_if(.., |path, _| !is_free(path)) {
        Carried { slot, tree: &top, path: &path }.remove(&mut trash).context(doing)?;
    }
    for ((part, status), top) in plan.parts.iter_mut().zip(statuses).zip(&tops) {
        layer::lay(slot, part, top, status, &plan.id, options.history)?;
    }

    let from_checkout = Source { top: repository.root.clone(), seen_at: repository.root.clone() };
    let selected = carry::select(&options.carry, &plan.parts, statuses)?;
    let mut wanted: BTreeMap<_, _> =
        selected.into_iter().map(|path| (path, from_checkout.clone())).collect();
    let cached = setup::look_up(state, plan, &top, &manifests, options, &root)?;
    if let Some(cached) = &cached {
        wanted.retain(|path, _| {
            !cached.paths.iter().any(|made| made.starts_with(path) || path.starts_with(made))
        });
        wanted.extend(cached.paths.iter().map(|path| (path.clone(), cached.source.clone())));
    }
    for (path, _) in held
        .extract_if(.., |path, (from, _)| wanted.get(path).is_none_or(|source| source.top != *from))
    {
        Carried { slot, tree: &top, path: &path }.remove(&mut trash).context(doing)?;
    }
    plan.contents.size = manifests.iter().map(Manifest::size).sum();
    // What the starting commit tracks, or has a file in the way of, is not carried over it.
    let is_vacant = |path: &Path| {
        let kind = |path| top.stamp(path).ok().flatten().map(|stamp| stamp.is_blob());
        kind(path).is_none() && path.ancestors().all(|above| kind(above) != Some(true))
    };
    wanted.retain(|path, _| is_free(path) && (held.contains_key(path) || is_vacant(path)));
    for (path, source) in &wanted {
        let copy = held.remove(path).map(|(_, copy)| copy);
        let size = Carried { slot, tree: &top, path }.update(source, &root, copy, &mut trash);
        if let Some(size) = size.context(|| format!("cannot carry {}", path.display()))? {
            plan.contents.size += size;
            plan.contents.carried.insert(path.clone(), source.top.clone());
        }
        Part::add_hole(&mut plan.parts, path);
    }

    let artefacts = times::Artefacts::among(&wanted, &repository.root, cached.as_ref());
    for (((part, status), top), manifest) in
        plan.parts.iter_mut().zip(statuses).zip(&tops).zip(&mut manifests)
    {
        artefacts.align(&Checkout { slot, part, top }, manifest, status)?;
        layer::finish(slot, part, top, status, options.history)?;
        grants.extend(private::lend(slot, part, top, options.history, mode)?);
    }
    pool::write_json(&slot.plan(), plan)?;
    Folder::open(&slot.path).and_then(|slot| slot.fence()).context(doing)?;
    Ok(grants)
}

/// Such as `worktree at 1a2b3c4d5e (main), with 2 uncommitted files`.
fn describe(part: &Part, statuses: &[Status]) -> String {
    let mut line = match &part.head {
        Some(head) => format!("worktree at {}", &head[..10]),
        None => "worktree with no commit yet".into(),
    };
    line.extend(part.branch.as_ref().map(|branch| format!(" ({branch})")));
    match statuses.iter().map(|status| status.changed.len()).sum() {
        0 => line,
        files => format!("{line}, with {}", count(files, "uncommitted file")),
    }
}
