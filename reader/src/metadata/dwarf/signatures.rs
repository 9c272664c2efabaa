//! What procedures take and give, from DWARF. Only C and C++ promise to follow the platform's convention.

use gimli::constants as dw;
use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, Operation};
use regraft_ir::{Address, Extension, Scalar, Signature, Type, Width};
use rustc_hash::FxHashMap;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Die<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// The type of a bare vector, as opposed to a structure that has one.
pub const VECTOR_TYPE: Type = Type::Unportable("a vector");
/// Stands for the parameters and the result of a function that does not follow the platform's convention.
pub const FOREIGN_TYPE: Type = Type::Unportable("values by another calling convention, such as Microsoft's");

/// Types and origins nest no deeper, and a type has no more parts, unless the file is damaged.
const DEEPEST: u32 = 32;
const MOST_STEPS: u32 = 4096;
/// Larger aggregates are in memory under both conventions, whatever they hold.
const LARGEST_IN_REGISTERS: u64 = 32;
const UNKNOWN: &str = "a type that the debug information does not describe";

/// By the procedure's address. Damaged information gives no answer.
pub(super) fn read(dwarf: &gimli::Dwarf<Slice<'_>>) -> FxHashMap<Address, Signature> {
    let mut found = FxHashMap::default();

    let mut headers = dwarf.units();
    let units = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| Unit::read(dwarf, header));
    let units = Vec::from_iter(units);
    let mut reader = Reader { dwarf, units: &units, steps: 0 };
    for (index, unit) in units.iter().enumerate().filter(|(_, unit)| unit.language.is_none_or(is_c)) {
        let mut entries = unit.inner.entries();
        while let Ok(Some(die)) = entries.next_dfs() {
            if die.tag() == dw::DW_TAG_subprogram {
                found.extend(reader.procedure(&Entry { unit: index, die: die.clone() }));
            }
        }
    }
    found
}

struct Unit<'a> {
    inner: gimli::Unit<Slice<'a>>,
    language: Option<gimli::DwLang>,
    /// With `-g1` nothing has a type, and every procedure looks like `void f()`.
    has_types: bool,
}

impl<'a> Unit<'a> {
    fn read(dwarf: &gimli::Dwarf<Slice<'a>>, header: gimli::UnitHeader<Slice<'a>>) -> Option<Self> {
        let inner = dwarf.unit(header).ok()?;
        let (mut entries, mut language, mut has_types) = (inner.entries(), None, false);
        while !has_types && let Ok(Some(die)) = entries.next_dfs() {
            if let Some(AttributeValue::Language(stated)) = die.attr_value(dw::DW_AT_language) {
                language = Some(stated);
            }
            has_types = die.attr(dw::DW_AT_type).is_some() || die.attr(dw::DW_AT_prototyped).is_some();
        }
        Some(Self { inner, language, has_types })
    }
}

/// Link-time optimization makes entries refer to those of other units.
#[derive(Clone)]
struct Entry<'a> {
    unit: usize,
    die: Die<'a>,
}

impl<'a> std::ops::Deref for Entry<'a> {
    type Target = Die<'a>;

    fn deref(&self) -> &Die<'a> {
        &self.die
    }
}

fn is_cpp(language: gimli::DwLang) -> bool {
    language.static_string().is_some_and(|name| name.contains("_plus_plus"))
}

fn is_c(language: gimli::DwLang) -> bool {
    let name = language.static_string().and_then(|name| name.strip_prefix("DW_LANG_C"));
    name.is_some_and(|rest| rest.starts_with("_plus_plus") || rest.bytes().all(|byte| byte.is_ascii_digit()))
}

struct Reader<'a, 'b> {
    dwarf: &'b gimli::Dwarf<Slice<'a>>,
    units: &'b [Unit<'a>],
    steps: u32,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn unit(&self, entry: &Entry<'a>) -> gimli::UnitRef<'b, Slice<'a>> {
        self.units[entry.unit].inner.unit_ref(self.dwarf)
    }

    fn procedure(&mut self, entry: &Entry<'a>) -> Option<(Address, Signature)> {
        let start = self.unit(entry).die_ranges(entry).ok()?.next().ok()??.begin;
        let foreign = || Signature { parameters: vec![FOREIGN_TYPE], result: Some(FOREIGN_TYPE), is_variadic: false };
        match self.value(entry, dw::DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(it)) if it >= dw::DW_CC_lo_user => {
                return Some((Address(start), foreign()));
            }
            Some(_) => return None,
            None => {}
        }
        self.steps = 0;
        // An instance of an inline procedure may leave parameters out, or list them in another order.
        let declared = self.origin(entry);
        let Unit { language, has_types, .. } = self.units[declared.unit];
        // An origin in a file that is not at hand has the parameters.
        if declared.attr(dw::DW_AT_abstract_origin).is_some() || !has_types || !language.is_none_or(is_c) {
            return None;
        }
        // The callers of an old-style definition widen floats.
        let is_old_style = language.is_some_and(|it| !is_cpp(it)) && self.value(entry, dw::DW_AT_prototyped).is_none();
        let (mut signature, mut parameters) = (Signature::default(), Vec::new());
        for child in self.children(&declared)? {
            match child.tag() {
                dw::DW_TAG_formal_parameter => {
                    signature.parameters.push(match self.passed(&child)? {
                        Type::Scalar(Scalar::Float(_)) if is_old_style => Type::Scalar(Scalar::Float(Width::W64)),
                        kind => kind,
                    });
                    parameters.push(child);
                }
                dw::DW_TAG_unspecified_parameters => signature.is_variadic = true,
                // Its members are parameters too.
                dw::DW_TAG_GNU_formal_parameter_pack => return None,
                _ => {}
            }
        }
        if self.value(entry, dw::DW_AT_type).is_some() {
            signature.result = Some(self.passed(entry)?);
        }
        let floats = signature.parameters.iter().take_while(|kind| matches!(kind, Type::Scalar(Scalar::Float(_))));
        let mut leading = parameters.iter().zip(&signature.parameters).take(floats.count().min(4) + 1);
        if leading.any(|(parameter, kind)| self.is_misplaced(entry, start, parameter, kind) == Some(true)) {
            signature = foreign();
        }
        Some((Address(start), signature))
    }

    /// GCC does not mark `ms_abi`. It shows in the fifth float or in the first other parameter, which then arrives
    /// where neither machine's own convention would put it.
    fn is_misplaced(&self, procedure: &Entry<'a>, start: u64, parameter: &Entry<'a>, kind: &Type) -> Option<bool> {
        /// DWARF's numbers for rdx, rcx, r8 and r9.
        const MICROSOFTS: [u16; 4] = [1, 2, 8, 9];
        let unit = self.unit(procedure);
        let first = |mut code: gimli::Expression<Slice<'a>>| Operation::parse(&mut code.0, unit.encoding()).ok();
        if first(procedure.attr_value(dw::DW_AT_frame_base)?.exprloc_value()?)? != Operation::CallFrameCFA {
            return None;
        }
        let is_instance = |child: &Entry<'a>| {
            let origin = self.origin(child);
            (origin.unit, origin.offset()) == (parameter.unit, parameter.offset())
        };
        let location = self.children(procedure)?.into_iter().find(is_instance)?.attr_value(dw::DW_AT_location)?;
        let code = location.exprloc_value().or_else(|| {
            let mut list = unit.attr_locations(location).ok()??;
            std::iter::from_fn(|| list.next().ok()?).find(|it| it.range.begin == start).map(|it| it.data)
        })?;
        Some(match first(code)? {
            Operation::Register { register } | Operation::RegisterOffset { register, offset: 0, .. } => {
                MICROSOFTS.contains(&register.0)
            }
            Operation::FrameOffset { offset: 0.. } => {
                matches!(kind, Type::Scalar(_) | Type::Aggregate { size: 1..=16, .. })
            }
            _ => false,
        })
    }

    /// What an entry is an instance of, or else the entry.
    fn origin(&self, entry: &Entry<'a>) -> Entry<'a> {
        let origins = std::iter::successors(Some(entry.clone()), |it| self.follow(it, dw::DW_AT_abstract_origin));
        origins.take(DEEPEST as usize).last().expect("it starts with the entry")
    }

    fn follow(&self, entry: &Entry<'a>, name: DwAt) -> Option<Entry<'a>> {
        let (unit, offset) = match entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => (entry.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let unit = self.units.partition_point(|it| it.inner.header.offset().0 <= offset.0).checked_sub(1)?;
                (unit, offset.to_unit_offset(&self.units[unit].inner.header)?)
            }
            _ => return None,
        };
        Some(Entry { unit, die: self.units[unit].inner.entry(offset).ok()? })
    }

    fn value(&self, entry: &Entry<'a>, name: DwAt) -> Option<AttributeValue<Slice<'a>>> {
        self.holder(entry, name)?.attr_value(name)
    }

    /// What has an attribute: the entry, or the declaration that it completes.
    fn holder(&self, entry: &Entry<'a>, name: DwAt) -> Option<Entry<'a>> {
        let origin = |entry: &Entry<'a>| {
            self.follow(entry, dw::DW_AT_abstract_origin).or_else(|| self.follow(entry, dw::DW_AT_specification))
        };
        std::iter::successors(Some(entry.clone()), origin)
            .take(DEEPEST as usize)
            .find(|entry| entry.attr(name).is_some())
    }

    fn number(&self, entry: &Entry<'a>, name: DwAt) -> Option<u64> {
        entry.attr(name)?.udata_value()
    }

    fn name(&self, entry: &Entry<'a>) -> &'a [u8] {
        let name = entry.attr_value(dw::DW_AT_name).and_then(|name| self.unit(entry).attr_string(name).ok());
        name.map_or(&[], |name| name.slice())
    }

    fn children(&self, parent: &Entry<'a>) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.units[parent.unit].inner.entries_tree(Some(parent.offset())).ok()?;
        let (mut children, mut list) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            list.push(Entry { unit: parent.unit, die: child.entry().clone() });
        }
        Some(list)
    }

    /// The type of something, without typedefs and qualifiers.
    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        const WRAPPERS: [DwTag; 5] = [
            dw::DW_TAG_typedef,
            dw::DW_TAG_const_type,
            dw::DW_TAG_volatile_type,
            dw::DW_TAG_restrict_type,
            dw::DW_TAG_atomic_type,
        ];
        let first = self.follow(&self.holder(entry, dw::DW_AT_type)?, dw::DW_AT_type);
        let mut types = std::iter::successors(first, |outer| self.follow(outer, dw::DW_AT_type)).take(DEEPEST as usize);
        types.find(|inner| !WRAPPERS.contains(&inner.tag()))
    }

    /// `None` if the type is described elsewhere.
    fn passed(&mut self, entry: &Entry<'a>) -> Option<Type> {
        let kind = self.type_of(entry)?;
        if kind.attr(dw::DW_AT_GNU_vector).is_some() {
            return Some(VECTOR_TYPE);
        }
        let mut shape = Shape { fields: Vec::new(), alignment: 1 };
        Some(match self.flatten(&kind, 0, &mut shape, 0) {
            Err(reason) => Type::Unportable(reason),
            Ok(size) => match shape.fields[..] {
                [(0, scalar)] if !is_aggregate(kind.tag()) => Type::Scalar(scalar),
                _ => Type::Aggregate { size, alignment: shape.alignment, fields: shape.fields },
            },
        })
    }

    /// Adds the scalars of a type that starts at `offset`, and gives its size.
    fn flatten(&mut self, kind: &Entry<'a>, offset: u64, shape: &mut Shape, depth: u32) -> Result<u64, &'static str> {
        self.steps += 1;
        if depth > DEEPEST || self.steps > MOST_STEPS {
            return Err(UNKNOWN);
        }
        let is_list = |kind: &Entry<'a>| matches!(self.name(kind), b"__va_list" | b"__va_list_tag");
        if is_list(kind) || (kind.tag() == dw::DW_TAG_pointer_type && self.type_of(kind).is_some_and(|to| is_list(&to)))
        {
            return Err("a va_list");
        }
        shape.alignment = shape.alignment.max(self.number(kind, dw::DW_AT_alignment).unwrap_or(1));
        let size = self.number(kind, dw::DW_AT_byte_size);
        match kind.tag() {
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                shape.add(offset, &[Scalar::WORD])
            }
            dw::DW_TAG_enumeration_type if kind.attr(dw::DW_AT_type).is_some() => {
                self.flatten(&self.type_of(kind).ok_or(UNKNOWN)?, offset, shape, depth + 1)
            }
            dw::DW_TAG_base_type => shape.add(offset, &scalars(kind, size.ok_or(UNKNOWN)?)?),
            dw::DW_TAG_array_type if kind.attr(dw::DW_AT_GNU_vector).is_some() => Err("a structure with a vector"),
            dw::DW_TAG_array_type => {
                let length = |range: &Entry<'a>| {
                    let last = self.number(range, dw::DW_AT_upper_bound).map(|last| last.saturating_add(1));
                    self.number(range, dw::DW_AT_count).or(last).unwrap_or(0)
                };
                let count = self.children(kind).ok_or(UNKNOWN)?.iter().map(length).fold(1, u64::saturating_mul);
                let (element, mut step) = (self.type_of(kind).ok_or(UNKNOWN)?, 0);
                for index in 0..count.min(LARGEST_IN_REGISTERS) {
                    step =
                        self.flatten(&element, offset.saturating_add(index.saturating_mul(step)), shape, depth + 1)?;
                }
                Ok(step.saturating_mul(count))
            }
            tag if is_aggregate(tag) => self.members(kind, offset, shape, depth).and(size.ok_or(UNKNOWN)),
            _ => Err(UNKNOWN),
        }
    }

    fn members(&mut self, kind: &Entry<'a>, offset: u64, shape: &mut Shape, depth: u32) -> Result<(), &'static str> {
        let convention = kind.attr_value(dw::DW_AT_calling_convention);
        let is_by_value = convention == Some(AttributeValue::CallingConvention(dw::DW_CC_pass_by_value));
        for member in self.children(kind).ok_or(UNKNOWN)? {
            match member.tag() {
                // Its constructors and destructor may have it passed by reference.
                dw::DW_TAG_subprogram if !is_by_value => return Err("a class with methods"),
                dw::DW_TAG_member | dw::DW_TAG_inheritance if member.attr(dw::DW_AT_declaration).is_none() => {
                    let inner = self.type_of(&member).ok_or(UNKNOWN)?;
                    let place = self.number(&member, dw::DW_AT_data_member_location);
                    let unit = self.number(&inner, dw::DW_AT_byte_size).unwrap_or(1).clamp(1, 16);
                    let place =
                        place.or(self.number(&member, dw::DW_AT_data_bit_offset).map(|bit| bit / 8 / unit * unit));
                    self.flatten(&inner, offset.saturating_add(place.unwrap_or(0)), shape, depth + 1)?;
                }
                _ => {}
            }
        }
        if convention.is_some() && !is_by_value { Err("a class that is passed by reference") } else { Ok(()) }
    }
}

fn is_aggregate(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

fn scalars(kind: &Entry<'_>, size: u64) -> Result<Vec<Scalar>, &'static str> {
    let Some(AttributeValue::Encoding(encoding)) = kind.attr_value(dw::DW_AT_encoding) else { return Err(UNKNOWN) };
    let signed = matches!(encoding, dw::DW_ATE_signed | dw::DW_ATE_signed_char);
    Ok(match (encoding, size, Width::from_bytes(size as usize)) {
        (dw::DW_ATE_float, 4 | 8, Some(width)) => vec![Scalar::Float(width)],
        (dw::DW_ATE_complex_float, 8, _) => vec![Scalar::Float(Width::W32); 2],
        (dw::DW_ATE_complex_float, 16, _) => vec![Scalar::Float(Width::W64); 2],
        (dw::DW_ATE_float | dw::DW_ATE_complex_float | dw::DW_ATE_decimal_float, ..) => {
            return Err("a floating-point type other than float and double");
        }
        (_, 16, _) => vec![Scalar::WORD; 2],
        (_, _, from) => vec![Scalar::Integer(Extension { from: from.ok_or(UNKNOWN)?, signed })],
    })
}

struct Shape {
    fields: Vec<(u64, Scalar)>,
    alignment: u64,
}

impl Shape {
    /// Adds the parts of one base type, and gives its size.
    fn add(&mut self, offset: u64, parts: &[Scalar]) -> Result<u64, &'static str> {
        let step = parts[0].width().bytes();
        let size = step * parts.len() as u64;
        if !offset.is_multiple_of(step) {
            return Err("a packed structure");
        }
        self.alignment = self.alignment.max(if matches!(parts[0], Scalar::Float(_)) { step } else { size });
        self.fields.extend(parts.iter().zip(0..).map(|(&part, index)| (offset.saturating_add(index * step), part)));
        Ok(size)
    }
}
