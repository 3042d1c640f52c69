//! Files of the Hugging Face Hub, fetched once and kept in `target/models`.
//!
//! `HF_ENDPOINT` names a mirror, and `HF_TOKEN` opens a gated model.

#[cfg(test)]
mod tests;

use std::{
    env,
    error::Error,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use fs4::FileExt;
use indicatif::{ProgressBar, ProgressStyle};
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// How long the server may be silent.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const BAR: &str = "{bar:30} {decimal_bytes} of {decimal_total_bytes}, {eta} left";

/// A model on the hub.
#[allow(missing_debug_implementations, reason = "it holds a secret")]
pub struct Repository {
    url: String,
    token: Option<String>,
    folder: PathBuf,
}

impl Repository {
    /// `name` is `OWNER/MODEL`.
    pub fn new(name: &str) -> Outcome<Self> {
        check_name(name)?;
        let set = |variable| env::var(variable).ok().filter(|value| !value.trim().is_empty());
        let hub = set("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).ok_or("no root")?;
        Ok(Self {
            url: format!("{}/{name}/resolve/main", hub.trim().trim_end_matches('/')),
            token: set("HF_TOKEN"),
            folder: root.join("target/models").join(name),
        })
    }

    /// Where its files are kept.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Downloads a file unless it is here already.
    pub fn fetch(&self, file: &str) -> Outcome<PathBuf> {
        let missing = || format!("{}/{file} does not exist; check the name", self.url);
        Ok(self.find(file)?.ok_or_else(missing)?)
    }

    /// For a file that a model may lack. That is remembered, so a second run needs no network.
    pub fn fetch_optional(&self, file: &str) -> Outcome<Option<PathBuf>> {
        check_name(file)?;
        let marker = self.folder.join(format!("{file}.absent"));
        let found = if marker.exists() { None } else { self.find(file)? };
        if found.is_none() {
            create(&marker)?;
        }
        Ok(found)
    }

    fn find(&self, file: &str) -> Outcome<Option<PathBuf>> {
        check_name(file)?;
        let (url, path) = (format!("{}/{file}", self.url), self.folder.join(file));
        if path.exists() {
            return Ok(Some(path));
        }
        let Err(fault) = self.store(&url, &path) else { return Ok(Some(path)) };
        let remedy = match fault.downcast_ref() {
            Some(ureq::Error::StatusCode(404)) => return Ok(None),
            Some(ureq::Error::StatusCode(401 | 403)) => {
                "check the name, and for a gated model set HF_TOKEN".into()
            }
            _ => format!("try again, or save it as {}", path.display()),
        };
        Err(format!("cannot fetch {url} ({fault}); {remedy}").into())
    }

    /// The file has its name only once it is whole. Processes take turns with one draft, so the next
    /// download replaces what an interrupted one left.
    fn store(&self, url: &str, path: &Path) -> Outcome {
        let (lock, draft) = (create(&self.folder.join(".lock"))?, self.folder.join(".draft"));
        if FileExt::try_lock(&lock).is_err() {
            eprintln!("Waiting for another download to {}", self.folder.display());
            FileExt::lock(&lock)?;
        }
        if path.exists() {
            return Ok(());
        }
        self.download(url, &draft).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::rename(draft, path)?)
    }

    fn download(&self, url: &str, to: &Path) -> Outcome {
        let mut request = agent().get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let body = request.call()?.into_body();
        eprintln!("Fetching {url}");
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        bar.set_style(ProgressStyle::with_template(BAR)?);
        if body.mime_type() == Some("text/html") {
            return Err(
                "a web page came instead, perhaps the login of a network or a mirror".into()
            );
        }
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut create(to)?)?;
        Ok(())
    }
}

fn create(file: &Path) -> io::Result<File> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(file)
}

/// A name goes into a URL and into a path as it is.
fn check_name(name: &str) -> Outcome {
    let is_plain = |part: &str| {
        part.starts_with(|first| first != '.')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    match name.split('/').all(is_plain) {
        true => Ok(()),
        false => Err(format!("{name:?} is no path here, and no name on the hub").into()),
    }
}

/// Trusts the system's certificates, among which are those of a company's proxy.
fn agent() -> Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(any(windows, target_os = "macos"))]
    let tls = tls.provider(ureq::tls::TlsProvider::NativeTls);
    // This fails only if it has been done.
    #[cfg(not(any(windows, target_os = "macos")))]
    #[allow(deprecated, reason = "the other provider is a minute of C to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let config = Agent::config_builder().timeout_connect(PATIENCE).timeout_per_read(PATIENCE);
    config.tls_config(tls.build()).build().into()
}
