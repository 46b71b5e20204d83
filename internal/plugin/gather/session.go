// Package gather asks the controller's own observer for what each command
// needs. What the user may not read becomes a part of the answer.
package gather

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/store"
)

// Options say where a session looks.
type Options struct {
	// Namespace is the user's.
	Namespace string
	// SextonNamespace, if set, is where the controller is installed.
	SextonNamespace string
	// Config, if set, replaces the controller's configuration file.
	Config *config.File
}

// Session is one command's view of a cluster.
type Session struct {
	Clients *kube.Clients
	Reader  *deletion.Reader
	Clock   clock.Clock
	// User is whom the clients speak for.
	User string
	// IgnorePause makes every forecast set pause marks aside.
	IgnorePause bool

	namespace  string
	controller Controller
	// unfound is why the controller could not be read. configured is true if the user gave its configuration.
	unfound    error
	configured bool
	// policies are the settings with nothing assumed.
	policies *config.Set
	hidden   store.Hidden
	// unsure is why a part of the settings could not be read.
	unsure error
	// looked has the namespaces that were read one by one.
	looked map[string]bool

	assumed  []schema.GroupKind
	listings []listing
	keep     func(*object.Meta) bool
	// partial has the kinds of which some objects could not be listed.
	partial   map[schema.GroupKind]bool
	witnesses []*object.Meta
	// witnessedIn is the namespace of the witnesses that matter, or empty for all.
	witnessedIn string
	records     map[types.UID]v1alpha1.CleanupStatus

	mu sync.Mutex
	// unread lists what could not be read, by cause.
	unread map[string][]string
}

// Open reads the settings.
func Open(ctx context.Context, clients *kube.Clients, clock clock.Clock, options Options) (*Session, error) {
	user, err := clients.Username(ctx)
	if err != nil {
		return nil, err
	}
	s := &Session{
		Clients: clients, Clock: clock, User: user, namespace: options.Namespace,
		looked: map[string]bool{}, partial: map[schema.GroupKind]bool{}, unread: map[string][]string{},
	}
	s.controller, s.unfound = FindController(ctx, clients, options.SextonNamespace)
	if s.configured = options.Config != nil; s.configured {
		s.controller.Config = *options.Config
	}
	// The controller's --mode is left out, because it would cap what a command assumes too.
	objects := store.New(clients, config.Options{Namespace: s.controller.Namespace, File: s.controller.Config}, clock)
	operators := operator.New(clients, objects.Policies, objects.Cache.Tables, user, clock)
	s.Reader = deletion.NewReader(objects, operators, bypass.NewDiagnoser(clients, objects.Policies, user, clock))
	if s.hidden, err = s.loadSettings(ctx); err != nil {
		return nil, err
	}
	if s.hidden.Definitions != nil {
		s.doubt("the settings on CRDs", s.hidden.Definitions)
	}
	s.policies = s.Reader.Settings.Policies()
	if s.unfound != nil && !s.absent() && !s.configured {
		s.doubt("Sexton's own configuration", fmt.Errorf("%w (--sexton-config can give it as a file)", s.unfound))
	}
	return s, nil
}

// Home is Sexton's namespace, or where it would be by default.
func (s *Session) Home() string { return s.controller.Namespace }

func (s *Session) hasRecords() bool { return s.policies.Named(kube.Records.String()) != nil }

// absent reports whether Sexton is certainly not installed. Discovery shows anybody that its CRD is missing.
func (s *Session) absent() bool {
	return !s.controller.Installed && (s.unfound == nil || !s.hasRecords())
}

func (s *Session) doubt(what string, err error) {
	s.unsure = cmp.Or(s.unsure, err)
	s.miss(what, err)
}

// miss notes something that could not be read, if err is not nil.
func (s *Session) miss(what string, err error) {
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

// knowNamespace makes up for a list of namespaces that was refused.
func (s *Session) knowNamespace(ctx context.Context, name string) {
	if s.hidden.Namespaces == nil || name == "" || s.looked[name] {
		return
	}
	s.looked[name] = true
	if err := s.loadNamespace(ctx, name); err != nil {
		s.doubt("the opt-in of namespace "+name, err)
	}
	s.policies = s.policies.WithNamespace(s.Reader.Settings.Policies().Namespace(name))
}

// Background is what an answer rests on, with all that could not be read so far.
func (s *Session) Background() explain.Background {
	background := explain.Background{
		Now: s.Clock.Now(), Sexton: explain.Present, SextonNamespace: s.controller.Namespace, Mode: s.controller.Mode,
		Records: s.hasRecords(), Policies: s.policies, ConfigUnseen: s.controller.Outside && !s.configured,
	}
	switch {
	case s.absent():
		background.Sexton = explain.Absent
	case s.unsure != nil || !s.controller.Installed:
		background.Sexton = explain.PresenceUnknown
	case s.controller.Down:
		background.Sexton = explain.Down
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cause := range slices.Sorted(maps.Keys(s.unread)) {
		// The settings come first, and the many resources that a user may not list are cut short.
		const most = 8
		what := s.unread[cause]
		text := strings.Join(what[:min(len(what), most)], ", ")
		if len(what) > most {
			text += fmt.Sprintf(" and %d more", len(what)-most)
		}
		background.Unread = append(background.Unread, text+": "+cause)
	}
	return background
}

func is(m *object.Meta, resource *object.Resource) bool {
	return m.Resource.GroupKind() == resource.GroupKind()
}

func sorted(objects []*object.Meta) []*object.Meta {
	slices.SortFunc(objects, compare)
	return objects
}

func compare(a, b *object.Meta) int {
	return cmp.Or(cmp.Compare(a.Resource.Kind, b.Resource.Kind), cmp.Compare(a.Resource.Group, b.Resource.Group),
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
