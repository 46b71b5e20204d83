package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/store"
)

// Workers is how many requests a command has under way at once.
const Workers = 8

// Session is one command's view of a cluster. What the user may not read becomes a part of the answer.
type Session struct {
	Config  *rest.Config
	Clients *kube.Clients
	Reader  *deletion.Reader
	Memory  *operator.Memory
	Clock   clock.Clock
	// User is whom the clients speak for, and Namespace is that user's.
	User      string
	Namespace string
	// IgnorePause makes every forecast set pause marks aside.
	IgnorePause bool

	// Policies are the settings with nothing assumed.
	Policies *config.Set
	// Hidden says whether the user may not list the CRDs, or the namespaces.
	Hidden store.Hidden
	// SettingsErr is why a part of the settings could not be read.
	SettingsErr error
	// Witnesses and Records are as LoadScope found them. Records has each owner's status, by the owner's UID.
	Witnesses []*object.Meta
	Records   map[types.UID]v1alpha1.CleanupStatus

	controller Controller
	// controllerErr is why the controller could not be read.
	controllerErr error
	rights        sextonsRights
	// configGiven is true if the user passed the controller's configuration.
	configGiven bool
	// namespacesRead has the namespaces that were read one by one.
	namespacesRead map[string]bool

	// assumed are the kinds that count as opted in.
	assumed []schema.GroupKind
	// reloaded are the listings that Reload repeats, and inScope picks the objects to keep of them.
	reloaded []Listing
	inScope  func(*object.Meta) bool
	// witnessNamespace has the witnesses that matter. It is empty for all.
	witnessNamespace string
	// partlyListed has the kinds of which some objects could not be listed.
	partlyListed map[schema.GroupKind]bool

	// named has the owners and what they name, once an answer has needed them.
	named *protect.Listed

	mu sync.Mutex
	// unread lists what could not be read, by cause.
	unread map[string][]string
}

// open reads the settings. sextonNamespace may be empty. file, if set, replaces the controller's configuration.
func (s *Session) open(ctx context.Context, sextonNamespace string, file *config.File) (err error) {
	s.namespacesRead = map[string]bool{}
	s.partlyListed = map[schema.GroupKind]bool{}
	s.unread = map[string][]string{}
	s.rights = sextonsRights{denied: map[schema.GroupKind][]string{}, singlyGranted: sets.New[types.UID]()}
	s.User, err = s.Clients.Username(ctx)
	if err != nil {
		return err
	}
	s.controller, s.controllerErr = FindController(ctx, s.Clients, sextonNamespace)
	if file != nil {
		s.configGiven = true
		s.controller.Config = *file
	}

	// The controller's --mode is left out, because it would cap what a command assumes too.
	options := config.Options{Namespace: s.controller.Namespace, File: s.controller.Config}
	objects := store.New(s.Clients, options, s.Clock)
	s.Memory = operator.NewMemory(objects)
	operators := operator.New(s.Clients, s.Memory, s.controller.Account.Username(), s.Clock)
	diagnoser := bypass.NewDiagnoser(s.Clients, objects.Policies, s.User, s.Clock)
	s.Reader = deletion.NewReader(objects, operators, diagnoser)

	s.Hidden, err = s.Reader.Settings.LoadVisible(ctx)
	if err != nil {
		return err
	}
	if s.Hidden.Definitions != nil {
		s.guessDefinitions()
		s.noteSettingsUnread("the settings on CRDs", s.Hidden.Definitions)
	}
	s.Policies = s.Reader.Settings.Policies()
	if !s.SextonAbsent() {
		_ = s.Memory.Load(ctx) // A failure shows in each look-up of an operator that it could change.
	}
	if s.controllerErr != nil && !s.SextonAbsent() && !s.configGiven {
		err := fmt.Errorf("%w (--sexton-config can give it as a file)", s.controllerErr)
		s.noteSettingsUnread("Sexton's own configuration", err)
	}
	return nil
}

// guessDefinitions makes up for hidden CRDs: each kind that is not built in gets a definition without settings.
func (s *Session) guessDefinitions() {
	var definitions []*config.Definition
	for _, listed := range s.Reader.Settings.Policies().Catalog() {
		if r := listed.Resource; !IsBuiltInGroup(r.Group) {
			definitions = append(definitions, &config.Definition{CatalogEntry: listed, Served: []string{r.Version}})
		}
	}
	s.Reader.Settings.Add(definitions, nil)
}

// IsBuiltInGroup reports whether Kubernetes itself serves an API group.
func IsBuiltInGroup(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == kube.CRDs.Group || group == apiServices.Group
}

// LoadNamespace makes up for a list of namespaces that was refused, after which each counts as gone until it has
// been read. A namespace that cannot be read is taken to exist, with no opt-in.
func (s *Session) LoadNamespace(ctx context.Context, name string) {
	if s.Hidden.Namespaces == nil || name == "" || s.namespacesRead[name] {
		return
	}
	s.namespacesRead[name] = true
	found, err := s.Clients.Objects(kube.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil:
		s.Reader.Settings.Add(nil, []config.Namespace{config.NamespaceOf(found)})
	case !apierrors.IsNotFound(err):
		s.Reader.Settings.Add(nil, []config.Namespace{{Name: name}})
		s.noteSettingsUnread("the opt-in of namespace "+name, err)
	}
	s.Policies = s.Policies.WithNamespace(s.Reader.Settings.Policies().Namespace(name))
}

// SextonNamespace is where the controller is, or where it would be by default.
func (s *Session) SextonNamespace() string { return s.controller.Namespace }

func (s *Session) hasRecordCRD() bool { return s.Policies.Named(kube.Records.String()) != nil }

// SextonAbsent reports whether Sexton is certainly not installed. Discovery shows anybody that its CRD is missing.
func (s *Session) SextonAbsent() bool {
	return !s.controller.Installed && (s.controllerErr == nil || !s.hasRecordCRD())
}

// NoteUnread notes something that could not be read, if err is not nil.
func (s *Session) NoteUnread(what string, err error) {
	if err == nil {
		return
	}
	cause := err.Error()
	if apierrors.IsForbidden(err) {
		cause = "forbidden"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.unread[cause], what) {
		s.unread[cause] = append(s.unread[cause], what)
	}
}

func (s *Session) noteSettingsUnread(what string, err error) {
	s.SettingsErr = cmp.Or(s.SettingsErr, err)
	s.NoteUnread(what, err)
}

// State is what an answer rests on, with all that could not be read so far.
func (s *Session) State() ClusterState {
	return ClusterState{
		Now:             s.Clock.Now(),
		Sexton:          s.presence(),
		SextonNamespace: s.controller.Namespace,
		Mode:            s.controller.Mode,
		Outage:          s.controller.Outage,
		ConfigUnseen:    s.controller.Outside && !s.configGiven,
		HasRecordCRD:    s.hasRecordCRD(),
		Policies:        s.Policies,
		Unread:          s.describeUnread(),
		denied:          maps.Clone(s.rights.denied),
		singlyGranted:   s.rights.singlyGranted.Clone(),
	}
}

func (s *Session) presence() Presence {
	switch {
	case s.SextonAbsent():
		return Absent
	case s.SettingsErr != nil || !s.controller.Installed:
		return PresenceUnknown
	case s.controller.Outage != "":
		return Down
	}
	return Present
}

// describeUnread gives a line for each cause. The settings come first in a line, because they are read first, and
// the many resources that a user may not list are cut short.
func (s *Session) describeUnread() (lines []string) {
	const most = 8
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cause := range slices.Sorted(maps.Keys(s.unread)) {
		what := s.unread[cause]
		text := strings.Join(what[:min(len(what), most)], ", ")
		if len(what) > most {
			text += fmt.Sprintf(" and %d more", len(what)-most)
		}
		lines = append(lines, text+": "+cause)
	}
	return lines
}
