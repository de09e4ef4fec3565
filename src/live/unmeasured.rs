//! The paths that look like inference and are not measured, with how often each was used.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::record::Api;
use crate::secrets::{ID, mask_unknown_path};
use crate::text::clip;

const MAX_PATHS: usize = 32;
const MAX_PATH_BYTES: usize = 256;

#[derive(Debug, Default)]
pub struct UnmeasuredPaths(Mutex<Vec<UnmeasuredPath>>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct UnmeasuredPath {
    /// With its ids hidden.
    pub path: String,
    pub requests: u64,
    /// The line for `[measure.paths]`. There is none for a path that ends in an id.
    pub mapping: Option<String>,
}

impl UnmeasuredPaths {
    /// Returns the path if this is the first request to it. Paths past the limit are not counted.
    pub fn count(&self, path: &str, likely_api: Api) -> Option<UnmeasuredPath> {
        let is_whole = path.len() <= MAX_PATH_BYTES;
        let path = mask_unknown_path(clip(path, MAX_PATH_BYTES));
        let mut paths = self.lock();
        if let Some(known) = paths.iter_mut().find(|known| known.path == path) {
            known.requests += 1;
            return None;
        }
        let ending = path.rsplit(ID).next().filter(|ending| is_whole && !ending.is_empty());
        let mapping = ending.map(|ending| format!("\"{ending}\" = \"{likely_api}\""));
        let new =
            (paths.len() < MAX_PATHS).then_some(UnmeasuredPath { path, requests: 1, mapping });
        paths.extend(new.clone());
        new
    }

    pub fn snapshot(&self) -> Vec<UnmeasuredPath> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<UnmeasuredPath>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl UnmeasuredPath {
    pub fn hint(&self) -> String {
        let advice = match &self.mapping {
            Some(line) => format!(
                "To measure it, add this to the configuration file, with the name of the API that \
                 it speaks:\n[measure.paths]\n{line}"
            ),
            None => "To measure it, map the end of its path to an API in [measure.paths].".into(),
        };
        format!("POST {} looks like inference, but it is not measured.\n{advice}", self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_hidden_and_the_mapping_is_what_follows_them() {
        for (path, shown, ending) in [
            ("/invocations", "/invocations", Some("/invocations")),
            ("", "/", Some("/")),
            ("/v1beta1/apps/7f3a9c/streamAsk", "/v1beta1/apps/{id}/streamAsk", Some("/streamAsk")),
            ("/v1/endpoints/123:predict", "/v1/endpoints/{id}:predict", Some(":predict")),
            ("/u/a%40b.org/AbCdEfGhIj/v93kd82", "/u/{id}/{id}/{id}", None),
        ] {
            let new = UnmeasuredPaths::default().count(path, Api::OpenAiChat).unwrap();
            assert_eq!(new.path, shown);
            assert_eq!(new.mapping, ending.map(|ending| format!("{ending:?} = \"openai.chat\"")));
        }
    }

    #[test]
    fn each_path_is_new_once_and_only_so_many_are_kept() {
        let paths = UnmeasuredPaths::default();
        let new = (0..1000).filter_map(|n| paths.count(&format!("/{n}/ask"), Api::OpenAiChat));
        assert_eq!(new.count(), 1);
        let new = (1..200).filter_map(|n| paths.count(&"/a".repeat(n), Api::OpenAiChat));
        assert_eq!(new.count(), MAX_PATHS - 1);
        assert_eq!(paths.snapshot()[0].requests, 1000);
    }
}
