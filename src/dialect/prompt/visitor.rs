//! Sorts the values of a request's body into the items of a digest.

use smallvec::SmallVec;

use super::ids::BodyIds;
use super::layout::{self, IdField, Member, MessageMember, PromptLayout};
use crate::digest::{DigestBuilder, PromptSection, Role, chain, hash_bytes};
use crate::record::{Feature, Features, MissReason};
use crate::tap::{JsonKind, JsonVisitor, decode_canonical};

/// The most that is read of an id or a role. Claude Code's `metadata.user_id` has about 200 bytes.
const MAX_CAPTURE: usize = 4096;
/// Separates keys and values in a tool's text. No UTF-8 text holds it.
const SEPARATOR: u8 = 0xFF;
/// Claude Code's first system block begins so. It differs between conversations, and most servers
/// take it out of the prompt.
const BILLING_HEADER: &[u8] = b"x-anthropic-billing-header";

/// What a value that was entered is.
#[derive(Clone, Copy)]
enum Place {
    /// An object whose members a layout names.
    Layout(PromptLayout),
    /// A list of tools or messages, with the position of the next.
    List(PromptSection, u32),
    /// A message or one of its parts, with the part's position.
    Message(u64),
    /// A list of parts, with the position of the last one so far.
    Parts(u64),
    /// A string of an item's text. Parts are joined by a line break, which an empty one omits.
    Text {
        needs_break: bool,
    },
    /// The text of an item's first part, until it is known not to be the billing header.
    Opening,
    /// Token ids, or a list with one prompt in it.
    RawList {
        has_prompt: bool,
    },
    /// Any value in a tool. Templates print these as they come, so their order counts.
    Schema,
    /// Any other value in a message, with the number of its elements so far.
    Attribute {
        path: u64,
        elements: u32,
        is_media: bool,
        is_reasoning: bool,
        /// The kind of media that it is, once it is seen to hold anything.
        media: Option<Feature>,
        is_mime_type: bool,
    },
    /// Any value in a setting or, if none is named, in the cache's namespace.
    Hashed {
        setting: Option<MissReason>,
        path: u64,
        elements: u32,
        is_images: bool,
    },
    OptOut(MissReason),
    MarkerMode,
    Role,
    Type,
    Id(IdField),
    /// An object whose `id` is wanted.
    IdObject(IdField),
}

#[derive(Clone, Copy)]
struct PromptLevel {
    place: Place,
    /// The item that ends with this value.
    item: Option<(PromptSection, u32)>,
}

pub struct PromptVisitor {
    pub builder: DigestBuilder,
    pub ids: BodyIds,
    pub media: Features,
    layout: PromptLayout,
    levels: SmallVec<[PromptLevel; 8]>,
    capture: SmallVec<[u8; 64]>,
    max_id: usize,
}

impl PromptVisitor {
    pub fn new(layout: PromptLayout, max_id: usize) -> Self {
        Self {
            builder: DigestBuilder::default(),
            ids: BodyIds::default(),
            media: Features::default(),
            layout,
            levels: SmallVec::new(),
            capture: SmallVec::new(),
            max_id,
        }
    }

    fn enter_member(
        &mut self,
        layout: PromptLayout,
        key: &[u8],
        kind: JsonKind,
    ) -> Option<PromptLevel> {
        let common = if self.levels.len() == 1 { layout::COMMON } else { &[] };
        let &(_, member) = layout.iter().chain(common).find(|(name, _)| name.as_bytes() == key)?;
        let (section, place) = match (member, kind) {
            (_, JsonKind::Null) => return None,
            (Member::Within(layout), JsonKind::Object) => return inner(Place::Layout(layout)),
            (Member::Id(field), JsonKind::String) => return inner(Place::Id(field)),
            (
                Member::Id(field @ (IdField::Conversation | IdField::StoredConversation)),
                JsonKind::Object,
            ) => return inner(Place::IdObject(field)),
            (Member::StoredHistory, _) => {
                self.ids.has_stored_history = true;
                return None;
            }
            (Member::Images | Member::Namespace | Member::Setting(_), _) => {
                let setting = if let Member::Setting(it) = member { Some(it) } else { None };
                let (path, is_images) = (hash_bytes(key), matches!(member, Member::Images));
                return inner(Place::Hashed { setting, path, elements: 0, is_images });
            }
            (Member::OptOut(reason), JsonKind::Scalar) => return inner(Place::OptOut(reason)),
            (Member::MarkerMode, JsonKind::String) => return inner(Place::MarkerMode),
            (Member::MarksEnd, _) => {
                self.builder.settings().marks_end = Some(true);
                return None;
            }
            _ if self.builder.is_abandoned() => return None,
            (Member::Tools, JsonKind::Array) => {
                (PromptSection::Tools, Place::List(PromptSection::Tools, 0))
            }
            (Member::Messages, JsonKind::Array) => {
                (PromptSection::Messages, Place::List(PromptSection::Messages, 0))
            }
            (Member::Messages, _) => (PromptSection::Messages, self.content(kind)?),
            (Member::System, _) => (PromptSection::System, self.content(kind)?),
            (Member::RawPrompt, JsonKind::Array | JsonKind::String) => {
                self.builder.item.role = Role::Raw;
                let is_list = kind == JsonKind::Array;
                let place = if is_list {
                    Place::RawList { has_prompt: false }
                } else {
                    self.content(kind)?
                };
                (PromptSection::Messages, place)
            }
            _ => return None,
        };
        self.builder.begin_section(section);
        Some(PromptLevel {
            place,
            item: (!matches!(place, Place::List(..))).then_some((section, 0)),
        })
    }

    fn content(&self, kind: JsonKind) -> Option<Place> {
        match kind {
            JsonKind::String | JsonKind::Scalar => {
                Some(Place::Text { needs_break: self.builder.has_text() })
            }
            JsonKind::Array => Some(Place::Parts(0)),
            JsonKind::Object => Some(Place::Message(0)),
            JsonKind::Null => None,
        }
    }

    fn message_member(&mut self, part: u64, key: &[u8], kind: JsonKind) -> Option<Place> {
        match (layout::message_member(key), kind) {
            (MessageMember::Ignored, _) | (_, JsonKind::Null) => None,
            (MessageMember::CacheMarker, _) => {
                self.builder.item.has_open_marker = true;
                None
            }
            (MessageMember::Content, JsonKind::String) if part == 1 && !self.builder.has_text() => {
                Some(Place::Opening)
            }
            (MessageMember::Content, _) => self.content(kind),
            (MessageMember::Role, JsonKind::String) => Some(Place::Role),
            (MessageMember::Type, JsonKind::String) => Some(Place::Type),
            (member, _) => Some(Place::Attribute {
                path: chain(part, hash_bytes(key)),
                elements: 0,
                is_media: layout::is_media(key),
                is_reasoning: member == MessageMember::Reasoning,
                media: layout::media_kind(key),
                is_mime_type: false,
            }),
        }
    }

    fn schema(&mut self, key: &[u8], kind: JsonKind) -> Place {
        self.builder.push_text(key);
        self.builder.push_text(&[SEPARATOR, kind as u8]);
        Place::Schema
    }

    fn level_of(&mut self, key: &[u8], kind: JsonKind) -> Option<PromptLevel> {
        let Some(parent) = self.levels.last_mut() else {
            return inner(Place::Layout(self.layout)).filter(|_| kind == JsonKind::Object);
        };
        inner(match &mut parent.place {
            &mut Place::Layout(layout) => return self.enter_member(layout, key, kind),
            &mut Place::IdObject(field) if key == b"id" && kind == JsonKind::String => {
                Place::Id(field)
            }
            Place::Hashed { .. } if kind == JsonKind::Null => return None,
            Place::Hashed { setting, path, elements, is_images } => {
                self.media.extend(is_images.then_some(Feature::Images));
                let path = path_within(*path, elements, key);
                Place::Hashed { setting: *setting, path, elements: 0, is_images: false }
            }
            _ if self.builder.is_abandoned() => return None,
            Place::List(section, next) => {
                let item = Some((*section, *next));
                *next = next.saturating_add(1);
                let is_tool = *section == PromptSection::Tools;
                let place = if is_tool { Place::Schema } else { self.content(kind)? };
                return Some(PromptLevel { place, item });
            }
            &mut Place::Message(part) => self.message_member(part, key, kind)?,
            Place::Parts(count) if kind == JsonKind::Object => {
                *count += 1;
                Place::Message(*count)
            }
            Place::Parts(_) => self.content(kind)?,
            Place::RawList { has_prompt } => {
                // A batch of prompts has one count for all, which fits none of them.
                if kind != JsonKind::Scalar && std::mem::replace(has_prompt, true) {
                    self.builder.abandon();
                }
                self.content(kind)?
            }
            Place::Schema if parent.item.is_some() && layout::is_cache_marker(key) => {
                self.builder.item.has_open_marker |= kind != JsonKind::Null;
                return None;
            }
            Place::Schema => self.schema(key, kind),
            Place::Attribute { .. } if kind == JsonKind::Null => return None,
            Place::Attribute { path, elements, is_media, is_reasoning, media, .. } => {
                Place::Attribute {
                    path: path_within(*path, elements, key),
                    elements: 0,
                    is_media: *is_media || layout::is_media(key),
                    is_reasoning: *is_reasoning,
                    media: *media,
                    is_mime_type: matches!(key, b"mimeType" | b"mime_type"),
                }
            }
            _ => return None,
        })
    }

    fn read_role(&mut self) {
        self.builder.item.role = match &self.capture[..] {
            b"system" | b"developer" => Role::System,
            b"assistant" | b"model" => Role::Assistant,
            _ => Role::User,
        };
    }

    /// In the Responses API, a model's calls and reasoning are items with a type and no role.
    fn read_type(&mut self) {
        let name = &self.capture[..];
        let is_reasoning = matches!(name, b"reasoning" | b"redacted_thinking" | b"thought");
        self.media.extend(layout::media_kind(name));
        let is_whole_item = self.levels.last().is_some_and(|level| level.item.is_some());
        self.builder.item.has_reasoning |= is_reasoning;
        if is_whole_item && (is_reasoning || name.ends_with(b"_call") || name == b"model_output") {
            self.builder.item.role = Role::Assistant;
        }
    }
}

/// Counts one more of a container's `elements`, and returns the path to it.
fn path_within(container: u64, elements: &mut u32, key: &[u8]) -> u64 {
    *elements = elements.saturating_add(1);
    chain(container, if key.is_empty() { u64::from(*elements) } else { hash_bytes(key) })
}

fn inner(place: Place) -> Option<PromptLevel> {
    Some(PromptLevel { place, item: None })
}

impl JsonVisitor for PromptVisitor {
    const IS_CANONICAL: bool = true;

    #[inline]
    fn enter(&mut self, key: &[u8], kind: JsonKind) -> bool {
        self.level_of(key, kind).map(|level| self.levels.push(level)).is_some()
    }

    #[inline]
    fn text(&mut self, bytes: &[u8]) {
        let Some(level) = self.levels.last_mut().filter(|_| !bytes.is_empty()) else { return };
        match &mut level.place {
            Place::Text { needs_break } => {
                if std::mem::take(needs_break) {
                    self.builder.push_text(br"\n");
                }
                self.builder.push_text(bytes);
            }
            Place::Opening => {
                let wanted = BILLING_HEADER.len() - self.capture.len();
                let (start, rest) = bytes.split_at(wanted.min(bytes.len()));
                self.capture.extend_from_slice(start);
                if *self.capture == *BILLING_HEADER {
                    let setting = Some(MissReason::BillingHeader);
                    level.place = Place::Hashed { setting, path: 0, elements: 0, is_images: false };
                    self.builder.push_attribute(rest);
                } else if !BILLING_HEADER.starts_with(&self.capture) {
                    level.place = Place::Text { needs_break: false };
                    self.builder.push_text(&std::mem::take(&mut self.capture));
                    self.builder.push_text(rest);
                }
            }
            Place::Hashed { .. } => self.builder.push_attribute(bytes),
            Place::Schema => self.builder.push_text(bytes),
            Place::Attribute { media, is_mime_type, .. } => {
                self.media.extend(*media);
                self.builder.push_attribute(bytes);
                if *is_mime_type {
                    let room = MAX_CAPTURE - self.capture.len();
                    self.capture.extend_from_slice(&bytes[..bytes.len().min(room)]);
                }
            }
            _ => {
                let room = MAX_CAPTURE - self.capture.len();
                self.capture.extend_from_slice(&bytes[..bytes.len().min(room)]);
            }
        }
    }

    #[inline]
    fn leave(&mut self) {
        let Some(PromptLevel { place, item }) = self.levels.pop() else { return };
        match place {
            Place::Schema if item.is_none() => self.builder.push_text(&[SEPARATOR]),
            Place::Attribute {
                path, elements: 0, is_media, is_reasoning, is_mime_type, ..
            } => {
                self.media.extend(layout::media_kind(&self.capture).filter(|_| is_mime_type));
                let has_content = self.builder.end_attribute(path, is_media);
                self.builder.item.has_reasoning |= has_content && is_reasoning;
            }
            Place::Opening => self.builder.push_text(&self.capture),
            Place::Message(_) => self.builder.item.end_part(),
            Place::Hashed { setting, path, .. } => match (self.builder.end_value(path), setting) {
                ((_, 0), _) => {}
                ((hash, _), Some(setting)) => self.builder.settings().add(setting, hash),
                ((hash, _), None) => self.builder.add_to_namespace(hash),
            },
            Place::OptOut(reason) if *self.capture != *b"true" => {
                self.builder.settings().opt_out = Some(reason);
            }
            Place::MarkerMode => {
                self.builder.settings().marks_end = Some(*self.capture != *b"explicit");
            }
            Place::Role => self.read_role(),
            Place::Type => self.read_type(),
            Place::Id(_) if self.capture.is_empty() => {}
            Place::Id(field) => self.ids.set(field, &decode_canonical(&self.capture), self.max_id),
            _ => {}
        }
        self.capture.clear();
        match item {
            Some((PromptSection::Tools, _)) if !self.builder.has_text() => {
                self.builder.end_empty_tool()
            }
            Some((section, index)) => self.builder.end_item(section, index),
            None => {}
        }
    }
}
