//! A throwaway CA, and a certificate for every address that the lab uses.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::link;

/// All in PEM.
#[derive(Clone)]
pub struct Pki {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new() -> Result<Self> {
        Self::expiring_in(2099)
    }

    /// The certificate expires on the first of January of `year`.
    pub fn expiring_in(year: i32) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "probe-lab CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut names: Vec<String> = ["relay.test", "localhost", "127.0.0.1", "::1"].map(String::from).into();
        for subnet in 0..SUBNETS {
            names.extend([
                link::ipv4(subnet, link::FAR).to_string(),
                link::ipv6(subnet, link::FAR).to_string(),
            ]);
        }
        let mut server = CertificateParams::new(names)?;
        server.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate()?;
        Ok(Self { certificate: server.signed_by(&key, &ca)?.pem(), ca: ca.pem(), key: key.serialize_pem() })
    }
}

const SUBNETS: u8 = 8;
