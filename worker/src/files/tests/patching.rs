//! ApplyPatch in both formats, with git as the judge of unified diffs.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use cordon_ipc::files::Target;
use proptest::prelude::*;

use super::*;

fn envelope(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch\n")
}

fn git(tree: &Tree, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(tree.path("."));
    String::from_utf8(git.args(arguments.split(' ')).output().unwrap().stdout).unwrap()
}

#[test]
fn an_envelope_adds_updates_moves_and_deletes() {
    let patch = envelope(
        "*** Add File: new/file\n+one\n\n+two\n\n*** Delete File: link\n\
         *** Update File: code\n*** Move to: moved\n@@ class B\n@@ def f():\n-  pass\n+  run()",
    );
    for patch in [patch.replace('\n', "\r\n"), format!("apply_patch <<'EOF'\n{patch}EOF\n")] {
        let code = "class A:\n def f():\n  pass\nclass B:\n def f():\n  pass \n";
        let tree = Tree::new(&[("code", code), ("kept", "")]);
        tree.link("link", "kept");
        let targets = ["code", "link", "moved", "new/file"].map(|name| tree.path(name));
        let call = FileCall::Targets(Target::Patch(patch.clone()));
        assert_eq!(tree.call(call).unwrap(), format!("{:?}", FileReply::Targets(targets.into())));
        assert_eq!(tree.patch(&patch).unwrap(), "A new/file\nD link\nR code -> moved");
        assert_eq!(tree.text("moved"), code.replace("pass \n", "run()\n"));
        assert_eq!(tree.text("new/file"), "one\n\ntwo\n");
        assert_eq!(tree.list(".").unwrap(), "kept\nmoved\nnew/\n");
    }
}

#[test]
fn a_patch_that_fails_changes_nothing() {
    let tree = Tree::new(&[("a", "x\n"), ("b", "y\n"), ("twice", "p\nq\np\n"), ("z", "")]);
    let start = "*** Update File: a\n-x\n+X\n*** Delete File: b\n*** Add File: c/d\n+new\n";
    for (rest, cause) in [
        ("*** Update File: twice\n-absent\n+r", "no such line: absent"),
        ("*** Update File: twice\n-p\n+r", "fits at line 1 and at line 3"),
        ("*** Update File: twice\n@@ nowhere\n-q", "nowhere"),
        ("*** Update File: twice\n q", "no line with + or -"),
        ("*** Update File: twice\nq", "line 9 of the patch"),
        ("*** Update File: twice\n*** Move to: z", "z already exists"),
        ("*** Add File: z\n+r", "z already exists"),
        ("*** Delete File: absent", "no such file"),
        // These come to light only while saving.
        ("*** Add File: z/below\n+r", "nothing was changed"),
        ("*** Add File: c\n+r", "nothing was changed"),
    ] {
        refused(tree.patch(&envelope(&format!("{start}{rest}"))), cause);
        assert_eq!(tree.list(".").unwrap(), "a\nb\ntwice\nz\n");
        assert_eq!([tree.text("a"), tree.text("b")], ["x\n", "y\n"]);
    }
    refused(tree.patch(&format!("*** Begin Patch\n{start}")), "cut short");
    refused(tree.patch("please fix it"), "names no file");
}

#[test]
fn repeated_text_is_placed_by_order_or_by_the_end_of_the_file() {
    let tree = Tree::new(&[("a", "p\np\n"), ("b", "p\np\n")]);
    let patch = "*** Update File: a\n@@\n-p\n+1\n@@\n-p\n+2\n\
                 *** Update File: b\n@@\n-p\n+2\n*** End of File";
    tree.patch(&envelope(patch)).unwrap();
    assert_eq!([tree.text("a"), tree.text("b")], ["1\n2\n", "p\n2\n"]);
}

#[test]
fn wrong_counts_and_line_numbers_are_forgiven() {
    let tree = Tree::new(&[("a", "1\n\n2\n3\n"), ("b", "x\n")]);
    let patch = "```diff\n--- a/a\n+++ b/a\n@@ -40,9 +40,9 @@\n 1\n\n-2\n+two\n\n\
                 --- a/b\n+++ b/b\n@@ -1 +1 @@\n-x\n+y\n+z\n```\n";
    tree.patch(patch).unwrap();
    assert_eq!([tree.text("a"), tree.text("b")], ["1\n\ntwo\n3\n", "y\nz\n"]);
}

#[test]
fn a_diff_from_git_gives_the_tree_that_git_had() {
    let lines = "1\n2\n3\n4\n5\n6\n";
    let before = [
        ("old name", lines),
        ("gone", "bye\n"),
        ("run me", "sh\n"),
        ("é", "\u{feff}a\r\nb\r\n"),
        ("same", "moved whole\n"),
    ];
    let (source, tree) = (Tree::new(&before), Tree::new(&before));
    git(&source, "init");
    git(&source, "add -A");
    let base = git(&source, "write-tree");
    for name in ["old name", "gone", "same"] {
        fs::remove_file(source.path(name)).unwrap();
    }
    source.put("new name", format!("{lines}7"));
    source.put("same/below", "moved whole\n");
    source.put("empty", "");
    source.put("é", "\u{feff}A\r\nb\r\n");
    fs::set_permissions(source.path("run me"), fs::Permissions::from_mode(0o755)).unwrap();
    git(&source, "add -A");
    tree.patch(&git(&source, &format!("diff --cached -M {}", base.trim()))).unwrap();
    git(&tree, "init");
    git(&tree, "add -A");
    assert_eq!(git(&tree, "ls-files -s"), git(&source, "ls-files -s"));
    assert_eq!(git(&tree, "ls-files").lines().count(), 5);
}

fn file() -> impl Strategy<Value = String> {
    "((a|b| a|-- a|\\+\\+ b|@@|- |)\n){0,14}[ab]?"
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_diff_turns_its_old_file_into_its_new_one(old in file(), new in file(), context in 0..4) {
        prop_assume!(old != new);
        let tree = Tree::new(&[("f", &old), ("f.new", &new)]);
        let diff = git(&tree, &format!("diff --no-index --no-prefix -U{context} f f.new"));
        prop_assert_eq!(tree.patch(&diff), Ok("M f".into()), "{}", diff);
        prop_assert_eq!(tree.text("f"), new, "{}", diff);
    }

    #[test]
    fn a_jumbled_patch_applies_or_changes_nothing(
        old in file(),
        wrapped: bool,
        body in "((@@|@@ a|@@ -[0-9],[0-2] \\+1 @@|[-+ ][abé]?|é|\\\\ No|\\*\\*\\* End of File|)\n){0,8}",
    ) {
        let tree = Tree::new(&[("f", &old)]);
        let patch = match wrapped {
            true => envelope(&format!("*** Update File: f\n{body}")),
            false => format!("--- f\n+++ f\n@@\n{body}"),
        };
        prop_assert!(tree.patch(&patch).is_ok() || tree.text("f") == old);
        prop_assert_eq!(tree.list(".").unwrap(), "f\n");
    }
}
