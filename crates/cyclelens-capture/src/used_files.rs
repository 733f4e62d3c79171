//! Decides which of the files that a program used its capture copies, and which it only follows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::ignored::Ignored;
use crate::outcome::Outcome;
use crate::sources::{Sources, still_to_follow};
use crate::{Followed, Manifest, Request};

pub(crate) struct UsedFiles {
    /// The files to copy, besides those that were read.
    named: BTreeSet<String>,
    /// The texts that Python read.
    pub(crate) read: BTreeMap<String, Option<Vec<u8>>>,
    followed: Followed,
}

impl UsedFiles {
    /// A module that git ignores may hold a secret. Unless a kernel or the exception has lines in
    /// it, it is followed by its digest and not copied.
    pub(crate) fn take(outcome: &mut Outcome, request: &Request) -> UsedFiles {
        let mut named = outcome.files();
        let mut read = std::mem::take(&mut outcome.texts);
        let raised = outcome.raised.iter().flat_map(|raised| &raised.stack);
        let shown =
            BTreeSet::from_iter(named.iter().chain(raised.map(|frame| &frame.file)).cloned());
        let mut ignored = Ignored::new(&request.root);
        let mut may_copy = |path: &String| {
            let is_script = path == request.command.program.name();
            is_script || shown.contains(path) || !ignored.has(&request.root.join(path))
        };
        named.extend(std::mem::take(&mut outcome.modules).into_iter().filter(&mut may_copy));
        read.retain(|path, _| may_copy(path));

        let mut followed = std::mem::take(&mut outcome.followed);
        let is_temporary = |path: &Path| path.is_absolute() && !path.exists();
        let is_generated =
            |path: &&String| outcome.held_back.contains(*path) || is_temporary(Path::new(path));
        followed.generated.extend(read.keys().filter(is_generated).cloned());
        UsedFiles { named, read, followed }
    }

    /// Lists the files in `manifest`, and returns the texts to copy.
    pub(crate) fn list(
        self,
        sources: &Sources,
        request: &Request,
        manifest: &mut Manifest,
    ) -> BTreeMap<String, Option<Vec<u8>>> {
        let (generated, warnings) = (&self.followed.generated, &mut manifest.warnings);
        let texts = sources.texts(self.named, self.read, generated, request, warnings);
        manifest.sources = texts.keys().map(|path| (path.clone(), None)).collect();
        manifest.followed = still_to_follow(self.followed, request, manifest);
        texts
    }
}
