//! The lock row and the digest row of a state.

use anyhow::Context;
use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};

use super::service::Service;
use crate::backend::{
    Holder, LockRecord,
    net::{Request, Response},
    remote::{Creation, Found, Slot},
};

const FAILED_CONDITION: &str = "ConditionalCheckFailedException";

#[derive(Clone)]
pub struct Table {
    pub service: Service,
    pub url: String,
    pub name: String,
    /// `<bucket>/<key>`, which is also the lock row's id.
    pub state_path: String,
}

impl Table {
    /// A failed condition is an answer; any other refusal is an error.
    async fn call(&self, action: &str, mut arguments: Value) -> anyhow::Result<Response> {
        arguments["TableName"] = self.name.as_str().into();
        let request = Request::new(Method::POST, format!("{}/", self.url))
            .header("x-amz-target", format!("DynamoDB_20120810.{action}"))
            .body("application/x-amz-json-1.0", arguments.to_string());
        let response = self.service.send(request).await;
        let response = response.and_then(|it| if it.code() == FAILED_CONDITION { Ok(it) } else { it.success() });
        response.with_context(|| format!("DynamoDB table {}", self.name))
    }

    /// None without the row; empty if the row lacks the attribute.
    async fn get(&self, id: &str, attribute: &str) -> anyhow::Result<Option<String>> {
        let answer: Value = self.call("GetItem", json!({"Key": row(id), "ConsistentRead": true})).await?.json()?;
        let item = answer.get("Item").filter(|item| item.get("LockID").is_some());
        Ok(item.map(|item| item[attribute]["S"].as_str().unwrap_or_default().to_owned()))
    }

    fn digest_id(&self) -> String {
        format!("{}-md5", self.state_path)
    }

    pub async fn digest(&self) -> anyhow::Result<Option<String>> {
        Ok(self.get(&self.digest_id(), "Digest").await?.filter(|digest| !digest.is_empty()))
    }

    pub async fn put_digest(&self, digest: &str) -> anyhow::Result<()> {
        let item = json!({"LockID": {"S": self.digest_id()}, "Digest": {"S": digest}});
        self.call("PutItem", json!({"Item": item})).await.map(drop)
    }

    pub async fn delete_digest(&self) -> anyhow::Result<()> {
        self.call("DeleteItem", json!({"Key": row(&self.digest_id())})).await.map(drop)
    }
}

fn row(id: &str) -> Value {
    json!({"LockID": {"S": id}})
}

#[async_trait]
impl Slot for Table {
    async fn create(&self, record: &LockRecord) -> anyhow::Result<Creation> {
        let item = json!({"LockID": {"S": self.state_path}, "Info": {"S": record.encode(&self.state_path)}});
        let arguments = json!({"Item": item, "ConditionExpression": "attribute_not_exists(LockID)"});
        let response = self.call("PutItem", arguments).await?;
        Ok(if response.status.is_success() { Creation::Created } else { Creation::exists(&response) })
    }

    async fn find(&self) -> anyhow::Result<Option<Found>> {
        Ok(self.get(&self.state_path, "Info").await?.map(|info| {
            let record = LockRecord::decode(info.as_bytes());
            let record = record.unwrap_or_else(|| LockRecord::anonymous(super::digest(info.as_bytes())));
            Found { holder: Holder::of_record(record), version: info }
        }))
    }

    async fn remove(&self, found: &Found) -> anyhow::Result<()> {
        let arguments = json!({
            "Key": row(&self.state_path),
            "ConditionExpression": "Info = :info OR attribute_not_exists(Info)",
            "ExpressionAttributeValues": {":info": {"S": found.version}},
        });
        self.call("DeleteItem", arguments).await.map(drop)
    }
}
