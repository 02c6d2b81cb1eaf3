//! Whom a member's connections trust, following Go's rules.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use crate::backend::settings::Settings;

#[derive(Clone, Hash)]
pub enum Pem {
    File(PathBuf),
    Text(String),
}

impl Pem {
    fn read(&self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::File(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display())),
            Self::Text(text) => Ok(text.clone().into()),
        }
    }

    fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&self.read()?).flatten().collect();
        ensure!(!certificates.is_empty(), "a certificate setting holds no PEM certificate");
        Ok(certificates)
    }
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Verify {
    Nothing,
    Chain,
    ChainAndName,
}

#[derive(Clone, Hash)]
pub struct Tls {
    pub verify: Verify,
    /// Replaces the system's authorities.
    pub authorities: Option<Pem>,
    /// Our certificate and its key.
    pub identity: Option<(Pem, Pem)>,
    system_file: Option<PathBuf>,
    system_dirs: Vec<PathBuf>,
}

impl Tls {
    pub fn from_env(settings: &Settings) -> Self {
        let dirs = settings.env(&["SSL_CERT_DIR"]);
        Self {
            verify: Verify::ChainAndName,
            authorities: None,
            identity: None,
            system_file: settings.env(&["SSL_CERT_FILE"]).map(|path| settings.path(&path)),
            system_dirs: dirs.iter().flat_map(|dirs| dirs.split(':')).map(|dir| settings.path(dir)).collect(),
        }
    }

    fn trusted(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        static SYSTEM: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| load_native_certs().certs);
        if self.verify == Verify::Nothing {
            return Ok(Vec::new());
        }
        if let Some(authorities) = &self.authorities {
            return authorities.certificates();
        }
        let mut trusted = load_certs_from_paths(self.system_file.as_deref(), None).certs;
        trusted.extend(self.system_dirs.iter().flat_map(|dir| load_certs_from_paths(None, Some(dir)).certs));
        if self.system_file.is_none() || self.system_dirs.is_empty() {
            trusted.extend(SYSTEM.iter().cloned());
        }
        Ok(trusted)
    }

    pub fn config(&self) -> anyhow::Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let trusted = self.trusted()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier =
            Verifier { verify: self.verify, trusted, roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key =
            PrivateKeyDer::from_pem_slice(&key.read()?).ok().context("the client key is not a PEM private key")?;
        builder.with_client_auth_cert(certificate.certificates()?, key).context("the client certificate is unusable")
    }
}

struct Verifier {
    verify: Verify,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify != Verify::Nothing {
            let parsed = ParsedCertificate::try_from(leaf)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // Go lets a trusted authority's own certificate serve, as self-signed ones usually do.
                Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.trusted.contains(leaf) => {}
                verdict => verdict?,
            }
            if self.verify == Verify::ChainAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
