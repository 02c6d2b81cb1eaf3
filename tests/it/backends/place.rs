//! A fresh place for one state on a test server: its backend block and the environment it needs.
//!
//! ```text
//! let place = Place::s3();                  // or .through(&relay(&SEAWEEDFS.url(), faults))
//! estate.write("app/backend.tf", &place.block());
//! estate.env.extend(place.env.clone());
//! ```

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Map, Value, json};

use super::servers::{self, CERTIFICATE, MOTO, POSTGRES, RUNTIME, SEAWEEDFS, http::Dialect, web::Web};

#[derive(Clone)]
pub struct Place {
    pub kind: &'static str,
    pub settings: Map<String, Value>,
    pub env: BTreeMap<String, String>,
}

fn unique() -> String {
    format!("t{:x}", fastrand::u64(..))
}

/// Runs a DynamoDB action on moto.
pub fn dynamodb(action: &str, arguments: Value) -> Value {
    let request = servers::client()
        .post(MOTO.url())
        .header("x-amz-target", format!("DynamoDB_20120810.{action}"))
        .header("content-type", "application/x-amz-json-1.0")
        .header("authorization", "AWS4-HMAC-SHA256 Credential=testkey/20260101/us-east-1/dynamodb/aws4_request");
    RUNTIME
        .block_on(async { request.body(arguments.to_string()).send().await?.error_for_status()?.json().await })
        .unwrap()
}

/// Runs a statement as the superuser, and gives the first column.
pub fn sql(database: &str, statement: &str) -> Vec<String> {
    let address = format!("postgres://postgres:testsecret@127.0.0.1:{}/{database}", POSTGRES.port);
    RUNTIME.block_on(async {
        let (client, connection) = tokio_postgres::connect(&address, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let first_column = |message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        client.simple_query(statement).await.unwrap().into_iter().filter_map(first_column).collect()
    })
}

impl Place {
    pub fn new(kind: &'static str, settings: Value) -> Self {
        Self { kind, settings: serde_json::from_value(settings).unwrap(), env: BTreeMap::new() }
    }

    /// Null removes a setting.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(name.into(), value.into());
        self.settings.retain(|_, value| !value.is_null());
        self
    }

    pub fn without(self, name: &str) -> Self {
        self.with(name, Value::Null)
    }

    /// Empty removes a variable.
    pub fn with_env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self.env.retain(|_, value| !value.is_empty());
        self
    }

    pub fn text(&self, name: &str) -> &str {
        self.settings[name].as_str().unwrap()
    }

    fn attributes(&self) -> String {
        self.settings.iter().map(|(name, value)| format!("    {name} = {value}\n")).collect()
    }

    pub fn block(&self) -> String {
        format!("terraform {{\n  backend \"{}\" {{\n{}  }}\n}}\n", self.kind, self.attributes())
    }

    /// A `terraform_remote_state` block that reads this state.
    pub fn read_as(&self, name: &str) -> String {
        let (kind, config) = (self.kind, self.attributes());
        format!(
            "data \"terraform_remote_state\" \"{name}\" {{\n  backend = \"{kind}\"\n  config = {{\n{config}  }}\n}}\n"
        )
    }

    pub fn local() -> Self {
        Self::new("local", json!({}))
    }

    /// A key of its own in SeaweedFS's bucket `states`, with a lock file.
    pub fn s3() -> Self {
        let settings = json!({
            "bucket": "states", "key": format!("{}/app.tfstate", unique()), "region": "us-east-1",
            "use_lockfile": true, "use_path_style": true, "skip_credentials_validation": true,
            "skip_requesting_account_id": true, "skip_metadata_api_check": true,
        });
        let closed = format!("http://127.0.0.1:{}", *servers::CLOSED_PORT);
        let endpoints = json!({"s3": SEAWEEDFS.url(), "dynamodb": closed, "sts": closed, "iam": closed});
        let place = Self::new("s3", settings).with("endpoints", endpoints);
        place.with_env("AWS_ACCESS_KEY_ID", "testkey").with_env("AWS_SECRET_ACCESS_KEY", "testsecret")
    }

    pub fn with_endpoint(mut self, service: &str, url: impl Into<Value>) -> Self {
        self.settings["endpoints"][service] = url.into();
        self
    }

    /// Sends an s3 place's requests through a relay.
    pub fn through(self, relay: &Web) -> Self {
        self.with_endpoint("s3", relay.url.as_str())
    }

    /// Adds moto's table `locks` to an s3 place.
    pub fn with_table(self) -> Self {
        static TABLE: LazyLock<Value> = LazyLock::new(|| {
            let table = json!({
                "TableName": "locks", "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
                "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
            });
            dynamodb("CreateTable", table)
        });
        LazyLock::force(&TABLE);
        self.with("dynamodb_table", "locks").with_endpoint("dynamodb", MOTO.url())
    }

    pub fn gcs() -> Self {
        Self::gcs_on(&servers::gcs::serve())
    }

    pub fn gcs_on(server: &Web) -> Self {
        let endpoint = format!("{}/storage/v1/", server.url);
        let settings = json!({"bucket": "states", "prefix": "team/app", "storage_custom_endpoint": endpoint});
        let place = Self::new("gcs", settings).with("access_token", servers::gcs::GOOD_TOKEN);
        place.with_env("GCE_METADATA_HOST", format!("127.0.0.1:{}", *servers::CLOSED_PORT))
    }

    pub fn azure() -> Self {
        Self::azure_in(&servers::azure::serve_cloud())
    }

    pub fn azure_in(cloud: &Web) -> Self {
        let settings = json!({
            "storage_account_name": "tfc", "container_name": "states", "key": format!("{}/app.tfstate", unique()),
            "access_key": servers::azure::ACCOUNT_KEY, "metadata_host": cloud.url.trim_start_matches("https://"),
            "use_cli": false, "use_msi": false,
        });
        let place = Self::new("azurerm", settings).with_env("SSL_CERT_FILE", &CERTIFICATE.path);
        place.with_env("HTTPS_PROXY", &*servers::azure::PROXY)
    }

    pub fn http(dialect: Dialect) -> Self {
        Self::http_on(&servers::http::serve(dialect), dialect)
    }

    pub fn http_on(server: &Web, dialect: Dialect) -> Self {
        let address = format!("{}{}", server.url, dialect.path());
        let lock = format!("{address}/lock");
        let settings = json!({"address": address, "lock_address": lock, "unlock_address": lock, "username": "tester"});
        let place = Self::new("http", settings).with_env("TF_HTTP_PASSWORD", "testsecret");
        match dialect {
            Dialect::Plain => place,
            Dialect::GitLab => place.with("lock_method", "POST").with("unlock_method", "DELETE"),
        }
    }

    /// A database of its own, since a first apply locks out a whole database.
    pub fn pg() -> Self {
        let database = unique();
        sql("postgres", &format!("CREATE DATABASE {database}"));
        let address = format!("postgres://postgres@127.0.0.1:{}/{database}", POSTGRES.port);
        Self::new("pg", json!({"conn_str": address})).with_env("PGPASSWORD", "testsecret")
    }

    pub fn database(&self) -> &str {
        self.text("conn_str").rsplit('/').next().unwrap()
    }
}
