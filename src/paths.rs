//! Paths as Go resolves them, whether or not they exist.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// The directory in an estate that holds all our files.
pub const HOME_NAME: &str = ".tfcompose";

const MAX_LINKS: usize = 40;

/// Removes `.` and `..` without looking at the disk.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    path.components().for_each(|component| push(&mut cleaned, component));
    cleaned
}

/// Follows links, each before any `..` after it. A relative path starts at `base`, and stays
/// relative unless a link is absolute.
pub fn follow_links(base: &Path, path: &Path) -> PathBuf {
    let (mut done, mut left, mut followed) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = left.components();
        let Some(component) = components.next() else { return done };
        push(&mut done, component);
        left = match fs::read_link(base.join(&done)) {
            Ok(target) if followed < MAX_LINKS => {
                followed += 1;
                done.pop();
                target.join(components.as_path())
            }
            _ => components.as_path().to_owned(),
        };
    }
}

/// Whether a shell command names something in the directory that it runs in, or that directory itself.
pub fn command_depends_on(dir: &Path, command: &str) -> bool {
    let words = command.split(|c: char| c.is_whitespace() || "=\"'`;|&<>()".contains(c));
    let mut relative = words.filter(|word| !word.is_empty() && !word.starts_with('/'));
    relative.any(|word| word == "pwd" || word.contains("PWD") || dir.join(word).exists())
}

fn push(path: &mut PathBuf, component: Component) {
    match component {
        Component::CurDir => {}
        Component::ParentDir if path.file_name().is_some() || path.has_root() => _ = path.pop(),
        other => path.push(other),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn cleaning_keeps_only_the_steps_that_leave_a_relative_start() {
        for (path, cleaned) in [("a/./b//../c/", "a/c"), ("a/../../../b", "../../b"), ("/../a", "/a")] {
            assert_eq!(clean(Path::new(path)).to_str(), Some(cleaned));
        }
    }

    #[test]
    fn a_link_is_followed_before_the_step_back_and_a_circle_ends() {
        let base = tempfile::tempdir().unwrap();
        symlink("a/deep", base.path().join("link")).unwrap();
        symlink("circle", base.path().join("circle")).unwrap();
        assert_eq!(follow_links(base.path(), Path::new("link/../x")), Path::new("a/x"));
        assert_eq!(follow_links(base.path(), Path::new("circle/x")), Path::new("circle/x"));
    }
}
