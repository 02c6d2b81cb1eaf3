//! The URLs of AWS services, or of their stand-ins.

use url::{Host, Url};

use crate::backend::{
    location,
    net::escape,
    settings::{Result, Settings},
};

pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];

pub struct Endpoints<'a> {
    settings: &'a Settings<'a>,
    pub region: String,
    is_fips: bool,
    is_dual_stack: bool,
}

pub struct BucketUrl {
    /// Without a final slash.
    pub base: String,
    pub is_custom: bool,
}

impl<'a> Endpoints<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Result<Self> {
        Ok(Self {
            settings,
            region: settings.required("region", &REGION_VARIABLES)?,
            is_fips: settings.is_on("use_fips_endpoint", &["AWS_USE_FIPS_ENDPOINT"])?,
            is_dual_stack: settings.is_on("use_dualstack_endpoint", &["AWS_USE_DUALSTACK_ENDPOINT"])?,
        })
    }

    pub fn custom(&self, service: &str) -> Result<Option<Url>> {
        let endpoint = location::aws_endpoint(self.settings, service)?;
        endpoint.map(|endpoint| self.settings.url(&format!("{service} endpoint"), &endpoint)).transpose()
    }

    fn standard(&self, service: &str, region: &str) -> Result<Url> {
        if region.contains("-iso") || region.starts_with("eusc-") {
            return Err(self.settings.unsupported(&format!("endpoints for region {region}")));
        }
        if !is_host_label(region) {
            return Err(self.settings.invalid("region", "is not a region's name"));
        }
        let is_s3 = service == "s3";
        // The plain GovCloud endpoints of the other services are the FIPS ones.
        let fips = if self.is_fips && (is_s3 || !region.starts_with("us-gov-")) { "-fips" } else { "" };
        let stack = if self.is_dual_stack && is_s3 { ".dualstack" } else { "" };
        let domain = match (region.starts_with("cn-"), self.is_dual_stack && !is_s3) {
            (false, false) => "amazonaws.com",
            (false, true) => "api.aws",
            (true, false) => "amazonaws.com.cn",
            (true, true) => "api.amazonwebservices.com.cn",
        };
        self.settings.url("region", &format!("{service}{fips}{stack}.{region}.{domain}"))
    }

    fn url(&self, service: &str, region: &str) -> Result<Url> {
        self.custom(service)?.map_or_else(|| self.standard(service, region), Ok)
    }

    /// Without a final slash.
    pub fn service(&self, service: &str, region: &str) -> Result<String> {
        Ok(self.url(service, region)?.as_str().trim_end_matches('/').into())
    }

    pub fn bucket(&self, name: &str) -> Result<BucketUrl> {
        if name.starts_with("arn:") || name.ends_with("--x-s3") {
            return Err(self.settings.unsupported("access points and directory buckets"));
        }
        let url = self.url("s3", &self.region)?;
        let asks_path_style =
            self.settings.is_on("use_path_style", &[])? | self.settings.is_on("force_path_style", &[])?;
        // A dot in the name would not match the server's wildcard certificate.
        let fits_host = if url.scheme() == "http" { name.split('.').all(is_host_label) } else { is_host_label(name) };
        let endpoint = url.as_str().trim_end_matches('/');
        let base = match url.host() {
            Some(Host::Domain(_)) if fits_host && !asks_path_style => {
                endpoint.replacen("://", &format!("://{name}."), 1)
            }
            _ => format!("{endpoint}/{}", escape(name)),
        };
        Ok(BucketUrl { base, is_custom: !url.host_str().is_some_and(|host| host.contains(".amazonaws.com")) })
    }
}

fn is_host_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{backend::Spec, tool::Flavor};

    fn urls(bucket: &str, settings: Value) -> (String, String) {
        let spec = Spec {
            kind: "s3".into(),
            settings: serde_json::from_value(settings).unwrap(),
            workspace: "default".into(),
            dir: "/".into(),
            env: Default::default(),
            flavor: Flavor::Tofu,
        };
        let settings = Settings::new(&spec);
        let endpoints = Endpoints::new(&settings).unwrap();
        (endpoints.bucket(bucket).unwrap().base, endpoints.service("sts", &endpoints.region).unwrap())
    }

    #[test]
    fn follows_the_partition_the_variant_and_the_bucket_name() {
        let cases = [
            (
                "b",
                json!({"region": "eu-west-1"}),
                "https://b.s3.eu-west-1.amazonaws.com",
                "sts.eu-west-1.amazonaws.com",
            ),
            (
                "a.b",
                json!({"region": "cn-north-1"}),
                "https://s3.cn-north-1.amazonaws.com.cn/a.b",
                "sts.cn-north-1.amazonaws.com.cn",
            ),
            (
                "b",
                json!({"region": "us-east-2", "use_fips_endpoint": true, "use_dualstack_endpoint": "true"}),
                "https://b.s3-fips.dualstack.us-east-2.amazonaws.com",
                "sts-fips.us-east-2.api.aws",
            ),
            (
                "b",
                json!({"region": "x", "endpoint": "store.example"}),
                "https://b.store.example",
                "sts.x.amazonaws.com",
            ),
            (
                "b",
                json!({"region": "x", "endpoint": "http://10.0.0.1:9000/"}),
                "http://10.0.0.1:9000/b",
                "sts.x.amazonaws.com",
            ),
        ];
        for (bucket, settings, s3, sts) in cases {
            assert_eq!(urls(bucket, settings), (s3.into(), format!("https://{sts}")));
        }
    }
}
