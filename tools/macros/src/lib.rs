//! The attributes of `regraft`, which documents them. Internal to `regraft`: any release may change it.
//!
//! Each turns a function into a constant of the same name. The function moves inside that, beside an entry that takes
//! plain words and a descriptor through which the tool finds the entry in its own executable.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, ItemFn, LitStr, Result, ReturnType, Type};

/// With more parameters, a probe's entry takes the address of a list.
const MOST_IN_REGISTERS: usize = 6;

#[proc_macro_attribute]
pub fn probe(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |function| probe_of(options, function))
}

#[proc_macro_attribute]
pub fn replacement(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |function| match options.is_empty() {
        true => replacement_of(function),
        false => Err(Error::new_spanned(Tokens::from(options), "a replacement takes no options")),
    })
}

/// The constant's type, and the block that gives its value.
type Constant = (Tokens, Tokens);

fn expand(item: TokenStream, make: impl FnOnce(&ItemFn) -> Result<Constant>) -> TokenStream {
    let constant = syn::parse::<ItemFn>(item).and_then(|function| {
        let ItemFn { attrs, vis, sig, block, .. } = &function;
        if !sig.generics.params.is_empty() || sig.asyncness.is_some() {
            return Err(Error::new_spanned(sig, "it cannot be generic or async"));
        }
        let (kind, value) = make(&function)?;
        let (docs, others): (Vec<_>, Vec<_>) = attrs.iter().partition(|attribute| attribute.path().is_ident("doc"));
        let name = &sig.ident;
        Ok(quote! {
            #(#docs)*
            #[allow(non_upper_case_globals)]
            #vis const #name: #kind = {
                #(#others)*
                #[inline]
                #sig #block
                #value
            };
        })
    });
    constant.unwrap_or_else(Error::into_compile_error).into()
}

/// The parameters' types. A reference is `'static` there, but the function itself may not keep it.
fn parameters<'a>(inputs: impl Iterator<Item = &'a FnArg>) -> Result<Vec<Tokens>> {
    let parameter = |input: &FnArg| match input {
        FnArg::Receiver(_) => Err(Error::new_spanned(input, "it cannot be a method")),
        FnArg::Typed(typed) => match &*typed.ty {
            Type::Reference(reference) if reference.lifetime.is_some() => {
                Err(Error::new_spanned(reference, "the reference lasts only for the call"))
            }
            Type::Reference(syn::TypeReference { mutability, elem, .. }) => Ok(quote!(&'static #mutability #elem)),
            other => Ok(other.to_token_stream()),
        },
    };
    inputs.map(parameter).collect()
}

/// Tells a function from an earlier version of it, in a cross-built copy of the tool. It is FNV-1a.
fn fingerprint(function: &ItemFn) -> u64 {
    let text = function.to_token_stream().to_string();
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

fn probe_of(options: TokenStream, function: &ItemFn) -> Result<Constant> {
    let (mut is_reentrant, mut library) = (false, None::<LitStr>);
    let parser = syn::meta::parser(|option| {
        match option.path.get_ident().map(ToString::to_string).as_deref() {
            Some("reentrant") => is_reentrant = true,
            Some("library") => library = Some(option.value()?.parse()?),
            _ => return Err(option.error("the options are `reentrant` and `library = \"libNAME.so\"`")),
        }
        Ok(())
    });
    syn::parse::Parser::parse(parser, options)?;
    if let output @ ReturnType::Type(..) = &function.sig.output {
        return Err(Error::new_spanned(output, "a probe returns nothing; take `&mut` to change a value"));
    }

    let (name, types, hash) = (&function.sig.ident, parameters(function.sig.inputs.iter())?, fingerprint(function));
    let words: Vec<_> = (0..types.len()).map(|index| format_ident!("__word{index}")).collect();
    let (count, takes_list) = (types.len(), types.len() > MOST_IN_REGISTERS);
    let call = quote!(#name(#(unsafe { <#types as ::regraft::Parameter>::from_word(#words) }),*));
    let path = quote!(concat!(module_path!(), "::", stringify!(#name)));
    let value = match library {
        Some(library) => {
            let symbol = format!("regraft_probe_{name}_{hash:016x}");
            let binder = format!("{symbol}_bind");
            quote! {
                #[unsafe(export_name = #binder)]
                extern "C" fn __bind(&[__link]: &[u64; 1]) {
                    unsafe { ::regraft::internal::bind_library(__link) }
                }
                #[unsafe(export_name = #symbol)]
                extern "C" fn __entry(&[__link, #(#words),*]: &[u64; #count + 1]) {
                    static IS_OFF: ::core::sync::atomic::AtomicBool = ::core::sync::atomic::AtomicBool::new(false);
                    let __probe = move || #call;
                    unsafe { ::regraft::internal::in_library(__link, &IS_OFF, #is_reentrant, __probe) }
                }
                ::regraft::Probe::in_library(#library, #symbol)
            }
        }
        None => {
            let inputs = if takes_list { quote!(&[#(#words),*]: &[u64; #count]) } else { quote!(#(#words: u64),*) };
            let call = if is_reentrant { call } else { quote!(::regraft::internal::guarded(move || #call)) };
            quote! {
                extern "C-unwind" fn __entry(#inputs) {
                    #call
                }
                ::regraft::__describe!(ROUTINE, #path, __entry as *const (), #hash);
                ::regraft::Probe::carried(#path, #hash, #takes_list)
            }
        }
    };
    Ok((quote!(::regraft::Probe<(#(#types,)*)>), value))
}

fn replacement_of(function: &ItemFn) -> Result<Constant> {
    let (name, output, hash) = (&function.sig.ident, &function.sig.output, fingerprint(function));
    if !matches!(function.sig.inputs.first(), Some(FnArg::Typed(first)) if matches!(*first.ty, Type::ImplTrait(_))) {
        return Err(Error::new_spanned(&function.sig, "the first parameter is the original, as `impl Fn(..) -> ..`"));
    }
    let types = parameters(function.sig.inputs.iter().skip(1))?;
    if types.len() > MOST_IN_REGISTERS {
        return Err(Error::new_spanned(&function.sig, "a replacement has at most six parameters beside the original"));
    }
    let values: Vec<_> = (0..types.len()).map(|index| format_ident!("__value{index}")).collect();
    let path = quote!(concat!(module_path!(), "::", stringify!(#name)));
    let result_size = match output {
        ReturnType::Type(_, result) if !matches!(**result, Type::Never(_)) => quote!(::core::mem::size_of::<#result>()),
        _ => quote!(0),
    };
    let value = quote! {
        extern "C-unwind" fn __entry(saved: &::regraft::internal::Saved, original: extern "C-unwind" fn(#(#types),*) #output) #output {
            let mut __arguments = saved.arguments();
            #name(move |#(#values),*| original(#(#values),*), #(__arguments.take::<#types>()),*)
        }
        ::regraft::__describe!(ROUTINE, #path, __entry as *const (), #hash);
        ::regraft::Replacement::new(#path, #hash, &[#(<#types as ::regraft::Parameter>::IS_FLOAT),*], #result_size)
    };
    Ok((quote!(::regraft::Replacement), value))
}
