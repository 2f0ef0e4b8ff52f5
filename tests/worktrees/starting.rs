//! What a worktree holds at launch.

use serde_json::json;

use super::{LISTING, Run, changes, checkout, run, saved, seen, sh};
use crate::harness::World;
use crate::harness::model::{bash, call, say};

/// Staged, unstaged, untracked, deleted and ignored files, and one of each kind replaced by another.
fn dirty() -> World {
    let world = World::new();
    sh(
        &world,
        "seq 20 >long; mkdir folder; for f in gone both file folder/a; do echo 1 >$f; done; echo '*.log' >.gitignore",
    );
    world.commit("More");
    sh(
        &world,
        "sed -i 1s/.*/mine/ long; rm gone; echo 2 >both; git add both; echo 3 >both; echo x >staged; git add staged
         mkdir -p new/deep; echo y >new/deep/untracked; chmod +x README.md; ln -s long link
         rm file; mkdir file; echo z >file/inside; rm -r folder; echo w >folder",
    );
    world
}

#[test]
fn uncommitted_work_is_carried_as_it_stands() {
    let world = dirty();
    let look = format!(
        "{LISTING}; git --no-optional-locks status --short --branch; git diff --cached; git log --oneline"
    );
    let expected = sh(&world, &look);
    world.write("secret.log", "ignored");
    let before = checkout(&world);
    for _ in 0..2 {
        assert_eq!(seen(&world, &[], &look), expected);
    }
    assert_eq!(checkout(&world), before);
    assert!(world.latest()["branch"].is_null());
    assert_eq!(world.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
}

#[test]
fn the_branch_holds_the_agents_change_alone() {
    let world = dirty();
    let apart = run(&world, &[], "echo new >added");
    assert_eq!(changes(&world, &apart), "A added");

    let same_file = run(&world, &[], "sed -i 20s/.*/agent/ long");
    assert_eq!(changes(&world, &same_file), "M long");
    assert_eq!(saved(&world, &same_file, "long"), sh(&world, "seq 19; echo agent"));
    assert_eq!(same_file.work("includes_snapshot"), false);
}

#[test]
fn a_change_to_carried_work_includes_it_and_says_so() {
    let world = dirty();
    for script in ["sed -i 1s/.*/agent/ long", "rm new/deep/untracked"] {
        world.exec(&[], script).ok().says("also holds");
        let run = super::Run(world.latest());
        assert_eq!(run.work("includes_snapshot"), true);
        assert_eq!(run.work("files").as_array().unwrap().len(), 1);
        assert_eq!(saved(&world, &run, "staged"), "x\n");
    }
}

#[test]
fn kept_commits_do_not_sweep_up_carried_work() {
    let world = dirty();
    let script = "echo 1 >one; git add -A; git commit -qm One; echo 2 >two; git add two; git commit -qm Two; echo 3 >three";
    let run = run(&world, &["--autonomy", "medium"], script);
    assert_eq!(changes(&world, &run), "A one, A three, A two");
    let log =
        world.git(&["log", "--format=%s", "--name-only", &format!("HEAD..{}~", run.branch())]);
    assert_eq!(log, "Two\n\ntwo\nOne\n\none");
}

#[test]
fn clean_and_base_leave_uncommitted_work_out() {
    let world = dirty();
    let look = "git status --short; git log --format=%s; ls";
    assert_eq!(
        seen(&world, &["--clean"], look),
        "More\nStart\nREADME.md\nboth\nfile\nfolder\ngone\nlong\n"
    );
    assert_eq!(seen(&world, &["--base", "HEAD~"], look), "Start\nREADME.md\n");
    world.exec(&["--base", "nowhere"], "true").exits(125).says("no commit \"nowhere\"");
}

#[test]
fn it_starts_at_the_callers_head_and_prints_it() {
    let world = World::new();
    sh(
        &world,
        "git update-ref refs/remotes/origin/main HEAD; git tag v1; git switch -qc topic; git commit -q --allow-empty -m Ahead",
    );
    let head = world.git(&["rev-parse", "HEAD"]);
    let ran = world
        .exec(
            &[],
            "git rev-parse HEAD; git describe --tags --abbrev=0; git log --format=%s origin/main..",
        )
        .ok();
    assert_eq!(
        ran.says(&format!("{} (topic)", &head[..10])).stdout,
        format!("{head}\nv1\nAhead\n")
    );
}

#[test]
fn history_none_lends_no_earlier_object() {
    let world = World::new();
    world.write("secret", "canary");
    world.commit("Leak");
    let blob = world.git(&["rev-parse", "HEAD:secret"]);
    sh(&world, "git rm -q secret; git commit -qm Mend; echo s >staged; git add staged");
    let probe = format!("git cat-file -p {blob} || true; git log --format=%s; git show :staged");
    assert_eq!(seen(&world, &[], &probe), "canaryMend\nLeak\nStart\ns\n");
    assert_eq!(seen(&world, &["--history", "none"], &probe), "Mend\ns\n");

    let run = run(
        &world,
        &["--history", "none", "--autonomy", "medium"],
        "echo a >a; git add a; git commit -qm Add a",
    );
    assert_eq!(world.git(&["log", "--format=%s", run.branch()]), "Add\nMend\nLeak\nStart");
}

#[test]
fn the_agent_gets_identity_and_excludes_but_no_credentials() {
    let world = World::new();
    world.write(world.home.join(".config/git/ignore"), "*.swp\n");
    sh(
        &world,
        "git remote add origin https://user:canary@example.invalid/r; git config http.extraHeader canary",
    );
    let output = seen(
        &world,
        &[],
        "touch a.swp; git status --short; git config user.name; git config --list | grep -c canary || true",
    );
    assert_eq!(output, "Test\n0\n");
}

#[test]
fn a_base_that_is_deleted_and_pruned_mid_run_is_still_there() {
    let world = World::new();
    sh(&world, "git switch -qc topic; echo t >t; git add t; git commit -qm Topic");
    let mut child = super::start(&world, "echo a >a");
    sh(
        &world,
        "git switch -q main; git branch -qD topic; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(changes(&world, &super::Run(world.latest())), "A a, A t");
}

#[test]
fn an_agents_branch_as_base_runs_none_of_its_code_on_the_host() {
    let world = World::new();
    let canary = world.root.join("canary");
    sh(
        &world,
        "echo cat >smudge; echo '*.txt filter=own' >.gitattributes; echo 1 >z.txt; git config filter.own.smudge 'sh ./smudge'",
    );
    world.commit("Filter");
    let first =
        run(&world, &[], &format!("echo 'touch {}; cat' >smudge; echo 2 >z.txt", canary.display()));
    assert_eq!(seen(&world, &["--base", first.branch()], "cat z.txt; git status --short"), "2\n");
    assert_eq!(seen(&world, &[], "cat z.txt smudge"), "1\ncat\n");
    world.cordon(&["apply", first.id()]).exits(1).says("smudge");
    assert!(!canary.exists());
    world.git(&["checkout", "-q", first.branch()]);
    assert!(canary.exists());
}

#[test]
fn outside_a_repository_it_says_what_to_do() {
    World::empty().exec(&["--workspace", "branch"], "true").exits(125).says("git init");
}

#[test]
fn a_new_tree_is_what_git_would_check_out_with_an_index_that_git_trusts() {
    for format in ["sha1", "sha256"] {
        let world = World::empty();
        world.git(&["init", "-qb", "main", "--object-format", format]);
        sh(
            &world,
            r"mkdir many; for n in $(seq 200); do seq $n 500 >many/file-$n; done
            for f in tool run.bat unix.txt loud; do echo $f >$f; done; truncate -s 65M huge
            echo '$Id$' >stamped; chmod +x tool; ln -s tool link; : >empty; printf '\377\376a\0' >wide
            git config --global filter.case.smudge 'tr a-z A-Z'
            git config --global filter.case.clean 'tr A-Z a-z'
            printf '%s\n' '*.bat eol=crlf' '*.txt text eol=lf' 'stamped ident' 'loud filter=case' \
                'wide working-tree-encoding=UTF-16' >.gitattributes
            git add -A; git commit -qm Packed; git gc -q; echo loose >loose",
        );
        world.commit("Loose");
        // Unlike `status`, `diff-files` lists every file whose record in the index is stale.
        let look = format!("{LISTING}; git diff-files --name-only; git ls-files -s");
        let fresh = sh(&world, &format!("git clone -q . ../fresh; cd ../fresh; {look}"));
        assert_eq!(seen(&world, &[], &look), fresh, "{format}");
    }
}

#[test]
fn flags_about_the_start_give_a_reader_a_worktree_and_hold_when_it_is_resumed() {
    let mut world = World::new();
    world.write("README.md", "Second.\n");
    world.commit("Second");
    world.write("README.md", "Uncommitted.\n");
    let read = || call("Read", json!({"file_path": "README.md"}));
    for (flag, text) in [("--clean", "Second."), ("--base=HEAD~", "A sample.")] {
        let _server = world.script([read(), say("Done.")]);
        world.cordon(&["run", "explorer", "Look.", flag]).ok();
        let logs = world.cordon(&["logs", Run(world.latest()).id(), "--json"]).ok().stdout;
        assert!(logs.contains(text) && !logs.contains("Uncommitted."), "{logs}");
        world.exec(&["--workspace", "inherit", flag], "true").exits(125).says("needs a worktree");
    }

    let count = || bash("git rev-list --count HEAD >>counts");
    let _server = world.script([count(), say("Done."), count(), say("Done.")]);
    world.cordon(&["run", "worker", "Count.", "--history", "none", "--name", "it"]).ok();
    world.cordon(&["resume", "it", "Again.", "--clean"]).exits(2).says("its saved work");
    world.cordon(&["resume", "it", "Again."]).ok();
    assert_eq!(saved(&world, &Run(world.show("it")), "counts"), "1\n1\n");
}
