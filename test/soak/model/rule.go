package model

import "slices"

// This file has the rule: while a clean-up is pending, what it needs cannot be deleted.

// pending asks neither for a pause, nor for a bad setting, nor how the operator is.
func (w *World) pending(o *Owner) bool {
	deleted := o.Life == Terminating || o.Life == Living && w.Namespace != Living
	return deleted && o.waitsForOthers() && w.Enforces(o)
}

// protects reports whether the owner's clean-up is pending, and Sexton is there to refuse a deletion.
func (w *World) protects(o *Owner) bool { return w.pending(o) && w.round.Sexton != Stopped }

// finds reports whether Sexton knows that an owner of a kind names the credentials.
func (k Kind) finds(c *Credentials) bool {
	return k.Needs != NeedsNone && (c.Field != Login || k.Needs == NeedsLogins)
}

// holdsByFinalizer reports whether the owner is a reason for the credentials to have Sexton's finalizer.
func (w *World) holdsByFinalizer(o *Owner, c *Credentials) bool {
	if c.Resource() == ServiceAccount || c.givenUp || !o.Kind.finds(c) || !slices.Contains(c.namedBy, o) {
		return false
	}
	mayFollow := o.Life == Living && c.Life == Living && o.waitsForOthers() && w.Enforces(o)
	return mayFollow || w.pending(o)
}

// keepNeeded marks credentials while a clean-up has yet to read them, and holds deleted ones while it is pending.
func (w *World) keepNeeded(c *Credentials) {
	wanted := slices.ContainsFunc(c.namedBy, func(o *Owner) bool { return w.holdsByFinalizer(o, c) })
	c.Needed = wanted && (c.Needed || c.Life == Living)
	switch {
	case !c.Needed || c.Life != Terminating:
	case c.Field == Login:
		w.note(ListedCredentialsHeld, c)
	default:
		w.note(FoundCredentialsHeld, c)
	}
}

// keepsCredentials reports whether an owner's credentials are sure to be there for as long as its clean-up is pending.
func (w *World) keepsCredentials(o *Owner) bool {
	c := o.Credentials
	return c != nil && (c.Life == Living || c.Needed && w.holdsByFinalizer(o, c))
}

// Answer is the guard's to a person who deletes something by name. Of two, the greater counts.
type Answer int

// Either is where the contract leaves the answer open.
const (
	Passes Answer = iota
	Either
	Refused
)

// answerFor is about what an owner's clean-up needs. The guard refuses a person only if it knows the operator
// of each finalizer, and no sample has tied the protected one to an operator that is not declared.
func (w *World) answerFor(o *Owner) Answer {
	switch {
	case !w.protects(o):
		return Passes
	case o.Kind.Undeclared && o.Guarded:
		return Either
	}
	return Refused
}

// AnswerOnOperator is about the parts of an operator, as far as this history goes.
func (w *World) AnswerOnOperator(operator int) (answer Answer) {
	for _, o := range w.Owners {
		if o.Kind.Operator == operator {
			answer = max(answer, w.answerFor(o))
		}
	}
	// What an uninstall has left of an operator is not guarded, once Sexton has noticed.
	if w.round.Operators[operator] == Uninstalled {
		return min(answer, Either)
	}
	return answer
}

// AnswerOnCredentials never refuses a Secret or a ConfigMap, which a finalizer holds instead.
func (w *World) AnswerOnCredentials(c *Credentials) (answer Answer) {
	for _, o := range c.namedBy {
		if c.Resource() == ServiceAccount && o.Kind.finds(c) {
			answer = max(answer, w.answerFor(o))
		}
	}
	return answer
}

// AnswerOnCRD is about the CRD of a kind, as far as this history goes.
func (w *World) AnswerOnCRD(kind string) (answer Answer) {
	for _, o := range w.Owners {
		switch {
		case o.Kind.Name != kind || o.Life == Deleted || !o.waitsForOthers():
		case w.admits(o):
			answer = Refused
		default:
			// An owner that is not opted in counts while Sexton keeps its operator alive for another history.
			answer = max(answer, Either)
		}
	}
	return answer
}

// noteRefusals notes what the guard must refuse at the end of a round.
func (w *World) noteRefusals() {
	for _, o := range w.Owners {
		if w.answerFor(o) == Refused && w.AnswerOnOperator(o.Kind.Operator) == Refused {
			w.note(OperatorGuarded, o)
		}
	}
	for _, c := range w.Credentials {
		if c.Life == Living && w.AnswerOnCredentials(c) == Refused {
			w.note(AccountGuarded, c)
		}
	}
	if !w.round.Closing && w.AnswerOnCRD(w.round.Doomed) == Refused {
		w.note(CRDGuarded, w)
	}
}

// Holding reports whether the namespace is being deleted, and waits for a clean-up.
func (w *World) Holding() bool {
	return w.Namespace == Terminating && !w.Emptied && slices.ContainsFunc(w.Owners, w.protects)
}

// Mistypes reports whether the namespace gets a bad setting in a round with TypoOnNamespaces.
func (w *World) Mistypes() bool { return w.careless && w.Holding() }

// mistyped is true while a bad setting keeps Sexton from releasing. The schedule has that
// happen only once all else has come to rest, so that nothing more follows from it.
func (w *World) mistyped() bool {
	return w.round.Typo == TypoOnCRDs || w.round.Typo == TypoOnNamespaces && w.Mistypes()
}

// noteHold notes what a namespace's hold has outlasted.
func (w *World) noteHold() {
	w.note(NamespaceHeld, w)
	awaited := slices.DeleteFunc(slices.Clone(w.Owners), func(o *Owner) bool { return !w.protects(o) })
	if !slices.ContainsFunc(awaited, func(o *Owner) bool { return !o.Paused }) {
		w.note(HeldThroughPause, w)
	}
	if !slices.ContainsFunc(awaited, func(o *Owner) bool { return w.operates(o.Kind) }) {
		w.note(HeldWithoutOperator, w)
	}
	if w.mistyped() {
		w.note(HeldThroughTypo, w)
	}
	for _, o := range w.Owners {
		if o.Life == Living {
			w.note(BareOwnerWaited, o)
		}
	}
}

// noteRemembered notes a release that needs Sexton to remember an operator, since neither a setting nor
// the owner names that for sure.
func (w *World) noteRemembered(o *Owner) {
	switch {
	case !o.Kind.Undeclared || w.round.Operators[o.Kind.Operator] != Uninstalled:
	case o.unseen:
		w.note(GoneForOlderOwner, o)
	case o.Maker == SelfMade:
		w.note(GoneForSelfMadeOwner, o)
	case o.Maker == UserWritten:
		w.note(GoneForUsersFinalizer, o)
	}
}
