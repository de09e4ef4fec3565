//! The variables from which SDKs take their base URLs, and what they are set to for the program.
//!
//! A request must reach the server that it would have reached anyway. Where that is in doubt, a
//! variable is left as it is, and its requests go unmeasured.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use super::own_settings;
use crate::config::{UpstreamUrl, UrlError};
use crate::net::has_system_roots;
use crate::record::is_local;

struct Provider {
    name: &'static str,
    /// The official SDK's variable, and then those of frameworks such as LiteLLM and LangChain.
    variables: &'static [&'static str],
    default: &'static str,
    /// What the SDK expects a base URL to end in.
    suffix: &'static str,
}

const OLLAMA_HOST: &str = "OLLAMA_HOST";
/// Its client for JavaScript refuses to start if it finds a base URL too.
const AZURE: &str = "AZURE_OPENAI_ENDPOINT";
const OLLAMA_PORT: u16 = 11434;

const PROVIDERS: &[Provider] = &[
    Provider {
        name: "openai",
        variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE", AZURE],
        default: "https://api.openai.com/v1",
        suffix: "/v1",
    },
    Provider {
        name: "anthropic",
        variables: &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"],
        default: "https://api.anthropic.com",
        suffix: "",
    },
    Provider {
        name: "ollama",
        variables: &[OLLAMA_HOST, "OLLAMA_API_BASE"],
        default: "http://127.0.0.1:11434",
        suffix: "",
    },
    Provider {
        name: "gemini",
        variables: &["GOOGLE_GEMINI_BASE_URL"],
        default: "https://generativelanguage.googleapis.com",
        suffix: "",
    },
    Provider {
        name: "groq",
        variables: &["GROQ_BASE_URL", "GROQ_API_BASE"],
        default: "https://api.groq.com",
        suffix: "",
    },
];

/// What decides where the program's requests would go.
pub struct Environment {
    variables: BTreeMap<String, String>,
    own_settings: BTreeSet<&'static str>,
    proxies: Matcher,
    can_verify_tls: bool,
}

impl Environment {
    pub fn current(variables: BTreeMap<String, String>, command: &[OsString]) -> Self {
        let names = Vec::from_iter(PROVIDERS.iter().flat_map(|it| it.variables).copied());
        Self {
            variables,
            own_settings: own_settings::names(command, &names),
            proxies: Matcher::from_env(),
            can_verify_tls: has_system_roots(),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn is_proxied(&self, url: &str) -> bool {
        url.parse().is_ok_and(|url: Uri| self.proxies.intercept(&url).is_some())
    }

    /// The upstream and the path that a variable names, or why it must stay as it is.
    fn route(&self, variable: &str, value: &str) -> Result<(UpstreamUrl, String), String> {
        let url = if variable == OLLAMA_HOST { ollama_url(value) } else { value.into() };
        let upstream: UpstreamUrl = url.parse().map_err(|error: UrlError| error.to_string())?;
        if !is_local(&upstream.host_and_port()) && self.is_proxied(&upstream.origin()) {
            return Err("its server is reached through an HTTP proxy, and streamtap is not".into());
        }
        if upstream.tls && !self.can_verify_tls {
            return Err("this machine has no CA certificates to verify its server with".into());
        }
        let rest = url.split_once("://").map_or(&*url, |(_, rest)| rest);
        Ok((upstream, rest.find('/').map_or("", |at| &rest[at..]).into()))
    }
}

/// Ollama's clients fill in a missing host, and their own port if there is no scheme.
fn ollama_url(value: &str) -> String {
    if value.contains("://") {
        return value.into();
    }
    let (address, path) = value.split_at(value.find('/').unwrap_or(value.len()));
    let host = if address.starts_with(':') { "127.0.0.1" } else { "" };
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let port = if has_port { String::new() } else { format!(":{OLLAMA_PORT}") };
    format!("http://{host}{address}{port}{path}")
}

#[derive(Default)]
pub struct Redirection {
    /// Each with a name for its proxy.
    pub upstreams: Vec<(String, UpstreamUrl)>,
    /// Each with the position of its upstream, and the path that follows the proxy's address.
    variables: Vec<(&'static str, usize, String)>,
    /// Why each of the others was left as it is.
    pub left_alone: Vec<String>,
}

impl Redirection {
    /// Leads each SDK to the server that it would have used.
    pub fn as_configured(environment: &Environment) -> Self {
        let mut this = Self::default();
        for provider in PROVIDERS {
            let names = || provider.variables.iter().copied();
            let mut set: Vec<_> =
                names().filter_map(|it| Some((it, environment.get(it)?))).collect();
            let own_settings = names().find(|name| environment.own_settings.contains(name));
            match own_settings {
                _ if !set.is_empty() => {}
                None => set.push((provider.variables[0], provider.default)),
                Some(name) => {
                    this.leave(name, "the script or a .env file sets it; export it to measure it")
                }
            }
            for (variable, value) in set {
                match environment.route(variable, value) {
                    Ok((upstream, path)) => this.add(provider.name, variable, upstream, path),
                    Err(why) => this.leave(variable, &why),
                }
            }
        }
        this
    }

    /// Leads every SDK to one server.
    pub fn all_to(upstream: &UpstreamUrl, environment: &Environment) -> Self {
        let mut this = Self::default();
        for Provider { variables, suffix, .. } in PROVIDERS {
            let is_set = |name: &&str| environment.get(name).is_some();
            let has_azure = variables.contains(&AZURE) && is_set(&AZURE);
            for &variable in
                variables.iter().filter(|it| is_set(it) || **it == variables[0] && !has_azure)
            {
                let path = if variable == AZURE { "" } else { suffix };
                this.add("default", variable, upstream.clone(), path.into());
            }
        }
        this
    }

    fn add(&mut self, name: &str, variable: &'static str, upstream: UpstreamUrl, path: String) {
        let known = self.upstreams.iter().position(|(_, known)| *known == upstream);
        self.variables.push((variable, known.unwrap_or(self.upstreams.len()), path));
        if known.is_none() {
            let is_taken = self.upstreams.iter().any(|(other, _)| other == name);
            let name = if is_taken { variable.to_ascii_lowercase() } else { name.into() };
            self.upstreams.push((name, upstream));
        }
    }

    fn leave(&mut self, variable: &str, why: &str) {
        self.left_alone.push(format!("Requests to {variable} were not measured: {why}."));
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.variables.iter().map(|&(name, ..)| name)
    }

    /// What to set for the program, given where the proxy of each upstream listens.
    pub fn variables(
        &self,
        listeners: &[SocketAddr],
        environment: &Environment,
    ) -> Vec<(&'static str, String)> {
        let url = |upstream: usize, path: &str| format!("http://{}{path}", listeners[upstream]);
        let mut variables: Vec<_> =
            self.variables.iter().map(|(name, index, path)| (*name, url(*index, path))).collect();
        if let Some(own) = listeners.first().filter(|_| environment.is_proxied(&url(0, ""))) {
            // Clients differ in which spelling they prefer.
            for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
                let list = environment.get(name).or(environment.get(other));
                let list = list.map(|list| format!("{list},")).unwrap_or_default();
                variables.push((name, format!("{list}{}", own.ip())));
            }
        }
        variables
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(variables: &[(&str, &str)]) -> Environment {
        Environment {
            variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            own_settings: BTreeSet::new(),
            proxies: Matcher::builder().build(),
            can_verify_tls: true,
        }
    }

    /// The variable's upstream, and the value that the program gets, with the port as 1.
    fn redirected(environment: &Environment, variable: &str) -> Option<[String; 2]> {
        let redirection = Redirection::as_configured(environment);
        let listeners = vec![SocketAddr::from(([127, 0, 0, 1], 1)); redirection.upstreams.len()];
        let values = BTreeMap::from_iter(redirection.variables(&listeners, environment));
        let &(_, index, _) = redirection.variables.iter().find(|it| it.0 == variable)?;
        Some([redirection.upstreams[index].1.to_string(), values[variable].clone()])
    }

    #[test]
    fn a_variable_keeps_its_path_and_its_server() {
        for (variable, value, upstream, path) in [
            ("OPENAI_BASE_URL", "", "https://api.openai.com", "/v1"),
            ("OPENAI_BASE_URL", " http://gpu:8000/api/v1/ ", "http://gpu:8000/api", "/api/v1/"),
            ("ANTHROPIC_BASE_URL", "http://localhost:8080", "http://localhost:8080", ""),
            (OLLAMA_HOST, "", "http://127.0.0.1:11434", ""),
            (OLLAMA_HOST, "0.0.0.0", "http://0.0.0.0:11434", ""),
            (OLLAMA_HOST, ":9000", "http://127.0.0.1:9000", ""),
            (OLLAMA_HOST, "[::1]/llm", "http://[::1]:11434/llm", "/llm"),
            (OLLAMA_HOST, "https://gpu", "https://gpu", ""),
        ] {
            let expected = [upstream.to_owned(), format!("http://127.0.0.1:1{path}")];
            assert_eq!(redirected(&environment(&[(variable, value)]), variable), Some(expected));
        }
    }

    #[test]
    fn a_default_never_overrides_a_server_that_is_named_elsewhere() {
        let aliased = environment(&[("OPENAI_API_BASE", "http://gpu:8000/v1")]);
        assert_eq!(redirected(&aliased, "OPENAI_BASE_URL"), None);
        assert_eq!(redirected(&aliased, "OPENAI_API_BASE").unwrap()[0], "http://gpu:8000");

        let in_file = Environment { own_settings: ["OPENAI_API_BASE"].into(), ..environment(&[]) };
        assert_eq!(redirected(&in_file, "OPENAI_BASE_URL"), None);
        assert!(redirected(&in_file, "ANTHROPIC_BASE_URL").is_some());
    }

    #[test]
    fn what_cannot_be_forwarded_is_left_alone_without_being_quoted() {
        let secret = environment(&[("OPENAI_BASE_URL", "https://me:hunter2@gpu/v1")]);
        let [why] = &Redirection::as_configured(&secret).left_alone[..] else { panic!() };
        assert!(why.contains("OPENAI_BASE_URL") && !why.contains("hunter2"));

        let no_roots = Environment { can_verify_tls: false, ..environment(&[]) };
        assert_eq!(Vec::from_iter(Redirection::as_configured(&no_roots).names()), [OLLAMA_HOST]);
    }

    #[test]
    fn an_http_proxy_is_neither_bypassed_nor_asked_for_loopback() {
        let proxies = Matcher::builder().all("http://proxy:3128").no("gpu").build();
        let variables = [("OPENAI_BASE_URL", "http://gpu:8000/v1"), ("no_proxy", "gpu")];
        let environment = Environment { proxies, ..environment(&variables) };
        let redirection = Redirection::as_configured(&environment);
        assert_eq!(Vec::from_iter(redirection.names()), ["OPENAI_BASE_URL", OLLAMA_HOST]);
        let values = redirection.variables(&[([127, 0, 0, 1], 1).into(); 2], &environment);
        assert!(values.contains(&("NO_PROXY", "gpu,127.0.0.1".into())));
    }
}
