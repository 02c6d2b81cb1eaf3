//! Gives each provider the version, directory and environment of the members that use it.
//!
//! A launcher is a script that stands as a provider under an address of its own, and execs the real one.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;
use shell_words::quote;

use super::{ADDRESS_VARIABLE, Package, package::Reach};
use crate::{
    estate::{Member, requirements, served_by},
    hcl::{Expr, Kind},
    paths::command_depends_on,
    private,
    tool::Env,
};

pub const PLUGIN_DIR: &str = "plugins";

const PATH_ENDINGS: [&str; 10] =
    ["file", "files", "filename", "_path", "_paths", "_dir", "_bundle", "credentials", "zip", "source"];

#[derive(PartialEq, Eq, Hash)]
struct Needs {
    package: Arc<Package>,
    env: Option<Env>,
    dir: Option<PathBuf>,
}

/// The scripts, by what their members need. Each address costs a schema load, so members share where they can.
#[derive(Default)]
pub struct Launchers(IndexMap<Needs, String>);

/// A launcher's number, which is part of its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Launcher(usize);

/// A launcher as it was written.
#[derive(Clone)]
pub struct Launch {
    /// The address that the composed root knows it by.
    pub source: String,
    pub package: Arc<Package>,
    pub executable: PathBuf,
    /// The composed root, which it must be started in.
    pub root: PathBuf,
}

impl Launcher {
    /// In the composed root.
    pub fn local_name(self) -> String {
        format!("tfcompose{}", self.0)
    }

    pub fn host(self) -> String {
        format!("p{}.tfcompose.invalid", self.0)
    }
}

impl Launchers {
    pub fn assign(&mut self, member: &Member, package: &Arc<Package>) -> Launcher {
        let reach = package.reach();
        let own_env = member.own_env.iter().filter(|(name, _)| !name.starts_with("TF_VAR_") || reach == Reach::Unknown);
        let env =
            (reach != Reach::Nothing).then(|| own_env.map(|(name, value)| (name.clone(), value.clone())).collect());
        let anywhere = reach == Reach::Nothing || (reach == Reach::NamedPaths && !may_be_given_a_path(member, package));
        let entry = self.0.entry(Needs { package: package.clone(), env, dir: (!anywhere).then(|| member.dir.clone()) });
        let launcher = Launcher(entry.index());
        entry.or_insert_with(|| script(member, package));
        launcher
    }

    /// The address that the composed root knows it by. Only the host differs from the real one.
    pub fn source(&self, launcher: Launcher) -> String {
        format!(
            "{}/{}",
            launcher.host(),
            self.0.get_index(launcher.0).map_or("", |(needs, _)| needs.package.source.name())
        )
    }

    pub fn all(&self) -> impl Iterator<Item = (Launcher, &Arc<Package>)> {
        self.0.keys().enumerate().map(|(number, needs)| (Launcher(number), &needs.package))
    }

    pub fn write(&self, root: &Path) -> anyhow::Result<Vec<Launch>> {
        fs::create_dir_all(root.join(PLUGIN_DIR))?;
        let mut written = Vec::new();
        for ((launcher, package), script) in self.all().zip(self.0.values()) {
            // What is installed is the same everywhere, so that its checksum in a saved plan holds in another checkout.
            let settings = format!("launchers/{}.sh", launcher.local_name());
            private::write(&root.join(&settings), script)?;
            let dir = root.join(PLUGIN_DIR).join(self.source(launcher)).join(&package.version).join(&package.platform);
            let installed = dir.join(format!("terraform-provider-{}", package.source.kind()));
            private::write(&installed, format!("#!/bin/sh\n. ./{settings}\n"))?;
            fs::set_permissions(&installed, fs::Permissions::from_mode(0o700))?;
            let (source, package) = (self.source(launcher), package.clone());
            written.push(Launch { source, package, executable: installed, root: root.into() });
        }
        Ok(written)
    }
}

fn script(member: &Member, package: &Package) -> String {
    let mut script = format!("cd {} || exit\nunset {ADDRESS_VARIABLE}\n", quote(&member.dir.to_string_lossy()));
    let restored = member.env().get_key_value(ADDRESS_VARIABLE);
    for (name, value) in member.child_env().iter().filter(|(name, _)| !name.contains('-')).chain(restored) {
        script += &format!("export {}\n", quote(&format!("{name}={value}")));
    }
    script + &format!("exec {} \"$@\"\n", quote(&package.executable.to_string_lossy()))
}

fn may_be_given_a_path(member: &Member, package: &Package) -> bool {
    let is_cloud_setting =
        |name: &str| ["AWS_", "GOOGLE_", "CLOUDSDK_", "ARM_", "AZURE_"].iter().any(|start| name.starts_with(start));
    let in_environment = member.env().iter().any(|(name, value)| {
        is_cloud_setting(name)
            && (is_path_name(&name.to_lowercase()) || name.ends_with("CONFIG"))
            && !value.starts_with(['/', '{', '~'])
    });
    let profiles = Profiles { dir: &member.dir, env: member.env() };
    in_environment
        || (package.source.kind().starts_with("aws") && profiles.usual_ones_depend_on_dir())
        || member.tree.nodes.iter().enumerate().any(|(id, node)| {
            let requirements = requirements(&member.tree, id, member.backend.flavor);
            let is_served = |name: &str| requirements.get(name).is_some_and(|wanted| wanted.source == package.source);
            let mut found = false;
            for block in node.module.declarations().filter(|block| served_by(*block).is_some_and(is_served)) {
                block.each_attribute(&mut |attribute| {
                    found |= names_a_path(&attribute.name, &attribute.value, &profiles)
                });
            }
            found
        })
}

/// A provider's AWS profiles, whose `credential_process` runs in the provider's directory. The files need not
/// be the backend's, which has settings of its own for them.
struct Profiles<'a> {
    dir: &'a Path,
    env: &'a Env,
}

impl Profiles<'_> {
    fn usual_ones_depend_on_dir(&self) -> bool {
        let files = [("AWS_CONFIG_FILE", "~/.aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")];
        files.iter().any(|(variable, usual)| self.depend_on_dir(self.env.get(*variable).map_or(usual, String::as_str)))
    }

    fn depend_on_dir(&self, file: &str) -> bool {
        let in_home = file.strip_prefix("~/").zip(self.env.get("HOME")).map(|(rest, home)| Path::new(home).join(rest));
        let profiles = fs::read_to_string(in_home.unwrap_or_else(|| self.dir.join(file))).unwrap_or_default();
        let mut commands = profiles.lines().filter_map(|line| line.trim_start().strip_prefix("credential_process"));
        commands.any(|command| command_depends_on(self.dir, command))
    }
}

fn is_path_name(name: &str) -> bool {
    !name.ends_with("profile")
        && !name.ends_with("resource")
        && PATH_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Looks inside objects too, which in JSON syntax may be nested blocks.
fn names_a_path(name: &str, value: &Expr, profiles: &Profiles) -> bool {
    let leads_elsewhere = |path: &str| {
        let holds_profiles = name.starts_with("shared_config_file") || name.starts_with("shared_credentials_file");
        path.starts_with(['/', '~']) && !(holds_profiles && profiles.depend_on_dir(path))
    };
    match &value.kind {
        Kind::Null | Kind::Bool(_) | Kind::Number(_) => false,
        Kind::Tuple(items) => items.iter().any(|item| names_a_path(name, item, profiles)),
        Kind::Object(entries) => {
            entries.iter().any(|(key, value)| names_a_path(key.as_literal().unwrap_or(""), value, profiles))
        }
        _ => is_path_name(name) && !value.as_literal().is_some_and(leads_elsewhere),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hcl::parse_expression;

    #[test]
    fn a_credential_process_ties_a_provider_only_to_a_directory_that_it_names() {
        let (home, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let env = Env::from([("HOME".into(), home.path().to_str().unwrap().into())]);
        let profiles = Profiles { dir: root.path(), env: &env };
        private::write(&root.path().join("bin/login.sh"), "").unwrap();
        let cases = [
            ("./bin/login.sh prod", true),
            ("sh 'bin/login.sh'", true),
            ("sh -c 'cd bin; sh login.sh'", true),
            ("sh -c $PWD/bin/login.sh", true),
            ("/bin/sh -c 'vault | jq .data'", false),
        ];
        let named = parse_expression(r#"["~/.aws/config"]"#).unwrap();
        for (command, is_tied) in cases {
            private::write(&home.path().join(".aws/config"), format!("[default]\ncredential_process = {command}\r\n"))
                .unwrap();
            assert_eq!(profiles.usual_ones_depend_on_dir(), is_tied, "{command}");
            assert_eq!(names_a_path("shared_config_files", &named, &profiles), is_tied, "{command}");
        }
    }
}
