// Package link decides whose dependent an object is, on what evidence, and which change to its metadata says so.
// It also decides which owners get Sexton's finalizer and a witness. It does no I/O.
//
// Evidence is an owner reference, or an OwnerHint that names an owner. A Link is what Sexton writes on the
// dependent once it has checked that evidence. There are three ways in:
//
//   - Decide, in decide.go, links and repairs one dependent. LookupsFor says which owners to look up for it.
//   - OwnershipOf, in ownership.go, weighs the evidence again when an owner is deleted.
//   - OwnerWrite and LivingOwner, in finalizer.go, decide what an owner needs.
//
// A new kind of evidence is one more function in hintReaders, in evidence.go.
package link
