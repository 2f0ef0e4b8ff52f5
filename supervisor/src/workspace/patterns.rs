//! The lists of paths that `carry` and `protect` take, written as `.gitignore` patterns.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::{Error, Result};

pub struct Patterns(Gitignore);

impl Patterns {
    /// `key` names the setting in an error.
    pub fn new(key: &str, patterns: &[String]) -> Result<Self> {
        let invalid = |cause| Error::usage(format!("a pattern in `{key}` is not valid: {cause}"));
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for pattern in patterns.iter().map(|pattern| pattern.trim()) {
            let pattern =
                pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern);
            builder.add_line(None, pattern).map_err(invalid)?;
        }
        builder.build().map(Self).map_err(invalid)
    }

    /// Whether `path`, or a folder above it, is listed.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.0.matched_path_or_any_parents(path, is_folder).is_ignore()
    }
}
