//! Which stored state a spec addresses.
//!
//! Taking two states for one would feed a reader another member's outputs, which is worse than
//! missing a read. So a custom endpoint counts, and so does the cloud, while its regions, credentials
//! and own endpoints do not.

mod identity;
mod realm;

use std::path::{Path, PathBuf};

use url::Url;

pub use self::identity::{Location, Realm};
use super::{
    Spec,
    settings::{Result, Settings},
};
use crate::paths::{clean, follow_links};

pub const DEFAULT_WORKSPACE: &str = "default";
const AWS_DOMAINS: &[&str] = &[".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
const GOOGLE_DOMAINS: &[&str] = &[".googleapis.com"];

/// The top-level settings that decide which object a backend of this kind addresses.
pub fn locating_settings(kind: &str) -> &'static [&'static str] {
    match kind {
        "local" => &["path", "workspace_dir"],
        "s3" => &["bucket", "key", "workspace_key_prefix", "endpoint", "endpoints"],
        "gcs" => &["bucket", "prefix", "storage_custom_endpoint"],
        "azurerm" => &["storage_account_name", "container_name", "key"],
        "http" => &["address"],
        "pg" => &["conn_str", "schema_name", "table_name"],
        "cloud" | "remote" => &["hostname", "organization", "workspaces"],
        "consul" => &["address", "datacenter", "path"],
        "kubernetes" => &["host", "config_context", "namespace", "secret_suffix"],
        "oss" | "cos" => &["bucket", "prefix", "key"],
        "oci" => &["namespace", "bucket", "key", "workspace_key_prefix"],
        _ => &[],
    }
}

/// Where a spec's state lives, also for backends that only the stock binary speaks. Needs no
/// network or credentials. The error names the missing setting.
pub fn locate(spec: &Spec) -> std::result::Result<Location, String> {
    let settings = &Settings::new(spec);
    let object = match spec.kind.as_str() {
        "local" => local_path(settings).map(|path| resolve(&path).to_string_lossy().into_owned()),
        "s3" => s3(settings),
        "gcs" => gcs(settings),
        "azurerm" => azurerm(settings),
        "http" => http(settings),
        "pg" => pg(settings),
        "cloud" | "remote" => cloud(settings),
        "consul" => consul(settings),
        "kubernetes" => kubernetes(settings),
        "oss" => prefixed_bucket(settings, "env:"),
        "cos" => prefixed_bucket(settings, ""),
        "oci" => oci(settings),
        kind => return Err(format!("{kind} is not a known backend")),
    };
    object.and_then(|object| Ok(Location { object, realm: realm::find(settings)? })).map_err(|error| error.to_string())
}

pub fn named_workspace<'a>(settings: &Settings<'a>) -> Option<&'a str> {
    Some(settings.spec.workspace.as_str()).filter(|name| *name != DEFAULT_WORKSPACE && !name.is_empty())
}

pub fn workspace<'a>(settings: &Settings<'a>) -> &'a str {
    named_workspace(settings).unwrap_or(DEFAULT_WORKSPACE)
}

fn text_or(settings: &Settings, name: &str, fallbacks: &[&str], default: &str) -> Result<String> {
    Ok(settings.text(name, fallbacks)?.unwrap_or_else(|| default.to_owned()))
}

pub fn local_path(settings: &Settings) -> Result<PathBuf> {
    let path = text_or(settings, "path", &[], "terraform.tfstate")?;
    let workspaces = text_or(settings, "workspace_dir", &[], "terraform.tfstate.d")?;
    let dir = &settings.spec.dir;
    Ok(match named_workspace(settings) {
        None => dir.join(path),
        Some(name) => dir.join(workspaces).join(name).join("terraform.tfstate"),
    })
}

/// Like `canonicalize`, for an absolute path that need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    follow_links(Path::new("/"), path)
}

/// Go's `path.Join`.
fn join_clean(parts: &[&str]) -> String {
    let parts: Vec<_> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    clean(Path::new(&parts.join("/"))).to_string_lossy().into_owned()
}

/// `host[:port]` in one spelling, whatever the scheme and user.
fn server(address: &str) -> String {
    let with_scheme = if address.contains("://") { address.to_owned() } else { format!("https://{address}") };
    let Ok(url) = Url::parse(&with_scheme) else { return "invalid".into() };
    let host = same_host(url.host_str().unwrap_or_default());
    url.port().map_or_else(|| host.clone(), |port| format!("{host}:{port}"))
}

fn same_host(host: &str) -> String {
    match host.trim_end_matches('.').to_ascii_lowercase().as_str() {
        "127.0.0.1" | "[::1]" | "::1" => "localhost".into(),
        host => host.into(),
    }
}

/// Tells a private store from the cloud's own, whose hosts end in one of `own_domains`.
fn private_server(endpoint: &str, own_domains: &[&str]) -> Option<String> {
    Some(server(endpoint)).filter(|server| !own_domains.iter().any(|domain| server.ends_with(domain)))
}

fn store_suffix(endpoint: Option<String>, own_domains: &[&str]) -> String {
    let private = endpoint.and_then(|endpoint| private_server(&endpoint, own_domains));
    private.map_or_default(|server| format!(" at {server}"))
}

fn prefixed_key(settings: &Settings, key: String, default_prefix: &str) -> Result<String> {
    let prefix = settings.text_or_empty("workspace_key_prefix")?.unwrap_or_else(|| default_prefix.into());
    Ok(match named_workspace(settings) {
        None => key,
        Some(name) => join_clean(&[&prefix, name, &key]),
    })
}

pub fn s3_key(settings: &Settings) -> Result<String> {
    prefixed_key(settings, settings.required("key", &[])?, "env:")
}

/// The custom endpoint of an AWS service: `s3`, `dynamodb`, `sts`, `iam` or `sso`.
pub fn aws_endpoint(settings: &Settings, service: &str) -> Result<Option<String>> {
    let old_name = if service == "s3" { "endpoint".into() } else { format!("{service}_endpoint") };
    let upper = service.to_ascii_uppercase();
    let (new_variable, old_variable) = (format!("AWS_ENDPOINT_URL_{upper}"), format!("AWS_{upper}_ENDPOINT"));
    let mut variables = vec![new_variable.as_str(), &old_variable];
    if !settings.env_is_true(&["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"]) {
        variables.push("AWS_ENDPOINT_URL");
    }
    Ok(settings.text(&format!("endpoints.{service}"), &[])?.or(settings.text(&old_name, &variables)?))
}

fn s3(settings: &Settings) -> Result<String> {
    let store = store_suffix(aws_endpoint(settings, "s3")?, AWS_DOMAINS);
    Ok(format!("s3://{}/{}{store}", settings.required("bucket", &[])?, s3_key(settings)?))
}

/// The object's name without `.tfstate` or `.tflock`.
pub fn gcs_stem(settings: &Settings) -> Result<String> {
    Ok(join_clean(&[text_or(settings, "prefix", &[], "")?.trim_start_matches('/'), workspace(settings)]))
}

pub fn gcs_endpoint(settings: &Settings) -> Result<Option<String>> {
    let variables = ["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"];
    settings.text("storage_custom_endpoint", &variables)
}

fn gcs_store(settings: &Settings) -> Result<Option<String>> {
    Ok(gcs_endpoint(settings)?.or_else(|| settings.env(&["STORAGE_EMULATOR_HOST"])))
}

fn gcs(settings: &Settings) -> Result<String> {
    let store = store_suffix(gcs_store(settings)?, GOOGLE_DOMAINS);
    Ok(format!("gs://{}/{}.tfstate{store}", settings.required("bucket", &[])?, gcs_stem(settings)?))
}

pub fn azure_blob(settings: &Settings) -> Result<String> {
    let key = settings.required("key", &[])?;
    Ok(named_workspace(settings).map_or_else(|| key.clone(), |name| format!("{key}env:{name}")))
}

fn azurerm(settings: &Settings) -> Result<String> {
    let account = settings.required("storage_account_name", &[])?.to_ascii_lowercase();
    Ok(format!("azurerm://{account}/{}/{}", settings.required("container_name", &[])?, azure_blob(settings)?))
}

fn http(settings: &Settings) -> Result<String> {
    use sha2::{Digest, Sha256};
    let address = settings.required("address", &["TF_HTTP_ADDRESS"])?;
    let url = Url::parse(&address).map_err(|_| settings.invalid("address", "is not a URL"))?;
    // A query may name the state or hold a token, so it counts without being shown.
    let query = url.query().map(|query| format!("?{}", hex::encode(&Sha256::digest(query)[..6])));
    Ok(format!("{}://{}{}{}", url.scheme(), server(&address), url.path(), query.unwrap_or_default()))
}

fn pg(settings: &Settings) -> Result<String> {
    let parameters = super::pg::dsn::parameters(settings)?;
    let get = |name: &str| parameters.get(name).map(String::as_str);
    let (host, port) = (same_host(get("host").unwrap_or("localhost")), get("port").unwrap_or("5432"));
    let database = get("dbname").or(get("user")).unwrap_or_default();
    let (schema, table) = pg_table(settings)?;
    Ok(format!("pg://{host}:{port}/{database}/{schema}.{table}/{}", workspace(settings)))
}

/// The schema and the table.
pub fn pg_table(settings: &Settings) -> Result<(String, String)> {
    let table_variables: &[&str] = match settings.spec.flavor {
        crate::tool::Flavor::Tofu => &["PG_TABLE_NAME"],
        crate::tool::Flavor::Terraform => &[],
    };
    let schema = text_or(settings, "schema_name", &["PG_SCHEMA_NAME"], "terraform_remote_state")?;
    Ok((schema, text_or(settings, "table_name", table_variables, "states")?))
}

fn cloud(settings: &Settings) -> Result<String> {
    let is_cloud = settings.spec.kind == "cloud";
    let variable = |name| if is_cloud { vec![name] } else { vec![] };
    let host = text_or(settings, "hostname", &variable("TF_CLOUD_HOSTNAME"), "app.terraform.io")?;
    let organization = settings.required("organization", &variable("TF_CLOUD_ORGANIZATION"))?;
    let prefix = text_or(settings, "workspaces.prefix", &[], "")?;
    let name = settings.text("workspaces.name", &[])?;
    let name = name.or_else(|| named_workspace(settings).map(|name| format!("{prefix}{name}")));
    let name = name.or_else(|| settings.env(&variable("TF_WORKSPACE")));
    let name = name.ok_or_else(|| settings.invalid("workspaces.name", "is not set, and no workspace is selected"))?;
    Ok(format!("remote://{}/{}/{name}", server(&host), organization.to_ascii_lowercase()))
}

fn consul(settings: &Settings) -> Result<String> {
    let address = server(&text_or(settings, "address", &["CONSUL_HTTP_ADDR"], "localhost:8500")?);
    let workspace = named_workspace(settings).map_or_default(|name| format!("-env:{name}"));
    let datacenter = settings.text("datacenter", &[])?.map_or_default(|name| format!(" in {name}"));
    Ok(format!("consul://{address}/{}{workspace}{datacenter}", settings.required("path", &[])?))
}

fn kubernetes(settings: &Settings) -> Result<String> {
    let host = settings.text("host", &["KUBE_HOST"])?.map(|host| server(&host));
    let cluster = host.or(settings.text("config_context", &["KUBE_CTX"])?).unwrap_or_default();
    let namespace = text_or(settings, "namespace", &["KUBE_NAMESPACE"], "default")?;
    let suffix = settings.required("secret_suffix", &[])?;
    Ok(format!("kubernetes://{cluster}/{namespace}/tfstate-{}-{suffix}", workspace(settings)))
}

fn prefixed_bucket(settings: &Settings, default_prefix: &str) -> Result<String> {
    let prefix = settings.text_or_empty("prefix")?.unwrap_or_else(|| default_prefix.into());
    let key = text_or(settings, "key", &[], "terraform.tfstate")?;
    let object = join_clean(&[&prefix, named_workspace(settings).unwrap_or_default(), &key]);
    Ok(format!("{}://{}/{object}", settings.spec.kind, settings.required("bucket", &[])?))
}

fn oci(settings: &Settings) -> Result<String> {
    let key = prefixed_key(settings, text_or(settings, "key", &[], "terraform.tfstate")?, "tf-state-env")?;
    Ok(format!("oci://{}/{}/{key}", settings.required("namespace", &[])?, settings.required("bucket", &[])?))
}
