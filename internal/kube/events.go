package kube

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Event is something to tell people, as an Event and in the log.
type Event struct {
	About *object.Meta
	object.Explanation
	// Round tells a reminder from the Event that it repeats, which would otherwise be sent only once.
	Round int
}

// The reasons of Sexton's Events. Collected and WouldLink are Normal, and the others Warnings.
const (
	Collected       v1alpha1.Reason = "Collected"
	WouldLink       v1alpha1.Reason = "WouldLink"
	Released        v1alpha1.Reason = "Released"
	Held            v1alpha1.Reason = "Held"
	Blocked         v1alpha1.Reason = "Blocked"
	Bypassed        v1alpha1.Reason = "Bypassed"
	LeftOver        v1alpha1.Reason = "LeftOver"
	NotLinked       v1alpha1.Reason = "NotLinked"
	WriteRefused    v1alpha1.Reason = "WriteRefused"
	BadSettings     v1alpha1.Reason = "BadSettings"
	SettingsWarning v1alpha1.Reason = "SettingsWarning"
	CannotWatch     v1alpha1.Reason = "CannotWatch"

	ReleaseScheduled  v1alpha1.Reason = "ReleaseScheduled"
	RestoreUnfinished v1alpha1.Reason = "RestoreUnfinished"
	RecordEvicted     v1alpha1.Reason = "RecordEvicted"
	NotRecorded       v1alpha1.Reason = "NotRecorded"
)

// NewEvent makes an Event that has no fix.
func NewEvent(about *object.Meta, reason v1alpha1.Reason, message string) Event {
	return Event{About: about, Explanation: object.Explanation{Reason: reason, Message: message}}
}

// Digest is the same for two Events of which only one should be sent.
func (e Event) Digest() object.Digest {
	return object.DigestOf(string(e.About.UID), e.About.Name, string(e.Reason), e.String(), strconv.Itoa(e.Round))
}

func (e Event) isNormal() bool { return e.Reason == Collected || e.Reason == WouldLink }

// WithFix adds the command that an Event's message leads up to.
func (e Event) WithFix(command string) Event {
	e.Fix = command
	return e
}

// EventRecorder logs what happens, and sends it as Events. client-go's recorder will
// not do: it cannot put an Event outside its object's terminating namespace.
type EventRecorder struct {
	// Echo, if set, is told each message too. Several goroutines may call it at once.
	Echo func(message string)

	clients  *Clients
	policies func() *config.Set
	clock    clock.PassiveClock
	// home takes the Events that their object's namespace cannot.
	home     string
	instance string
	queue    chan *eventsv1.Event
	recorded *lru.Cache
	// normalLimit keeps a mass deletion from doubling its writes with Normal Events.
	normalLimit *rate.Limiter
}

// NewEventRecorder makes an EventRecorder whose Events Send delivers. home is Sexton's namespace.
func NewEventRecorder(
	clients *Clients, policies func() *config.Set, home string, clock clock.PassiveClock,
) *EventRecorder {
	instance, _ := os.Hostname()
	return &EventRecorder{
		clients:     clients,
		policies:    policies,
		clock:       clock,
		home:        home,
		instance:    "sexton@" + instance,
		queue:       make(chan *eventsv1.Event, 4096),
		recorded:    lru.New(8192),
		normalLimit: rate.NewLimiter(5, 50),
	}
}

// Record logs and sends each Event once, and reports whether any was news.
func (e *EventRecorder) Record(ctx context.Context, events ...Event) bool {
	news := false
	for _, event := range events {
		news = e.record(ctx, event) || news
	}
	return news
}

func (e *EventRecorder) record(ctx context.Context, event Event) bool {
	about := event.About
	message := event.String()
	key := event.Digest()
	if _, found := e.recorded.Get(key); found {
		return false
	}
	e.recorded.Add(key, nil)
	logr.FromContextOrDiscard(ctx).Info(string(event.Reason),
		"resource", about.Resource.String(), "namespace", about.Namespace, "name", about.Name, "message", message)
	if e.Echo != nil {
		e.Echo(message)
	}
	if !event.isNormal() || e.normalLimit.AllowN(e.clock.Now(), 1) {
		e.offer(e.toAPI(event, key))
	}
	return true
}

func (e *EventRecorder) toAPI(event Event, key object.Digest) *eventsv1.Event {
	const longestNote = 1024
	now := e.clock.Now()
	id := event.About.Identity()
	message := event.String()
	eventType := corev1.EventTypeWarning
	if event.isNormal() {
		eventType = corev1.EventTypeNormal
	}
	return &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Name:      fmt.Sprintf("sexton.%x.%x", now.UnixNano(), uint32(key>>32)),
			Namespace: e.namespaceFor(event.About),
		},
		EventTime: metav1.NewMicroTime(now),
		Type:      eventType,
		Reason:    string(event.Reason),
		Action:    "Cleanup",
		Note:      strings.ToValidUTF8(message[:min(len(message), longestNote)], ""),
		Regarding: corev1.ObjectReference{
			APIVersion: id.APIVersion,
			Kind:       id.Kind,
			Namespace:  id.Namespace,
			Name:       id.Name,
			UID:        id.UID,
		},
		ReportingController: v1alpha1.Prefix + "sexton",
		ReportingInstance:   e.instance,
	}
}

// namespaceFor is where the Events about an object go.
func (e *EventRecorder) namespaceFor(m *object.Meta) string {
	namespace := e.policies().Namespace(m.Namespace)
	terminating := namespace.Gone || !namespace.Deleted.IsZero()
	switch {
	case m.Namespace == "":
		return metav1.NamespaceDefault // The API server takes such an Event nowhere else.
	case terminating && e.home != "":
		return e.home
	}
	return m.Namespace
}

func (e *EventRecorder) offer(event *eventsv1.Event) {
	select {
	case e.queue <- event:
	default: // Events are best effort, and must never hold up a deletion.
	}
}

// Send delivers Events until ctx ends, and then those that are waiting.
func (e *EventRecorder) Send(ctx context.Context) {
	log := logr.FromContextOrDiscard(ctx)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case event := <-e.queue:
			if err := e.create(ctx, event); ctx.Err() != nil && err != nil {
				e.offer(event)
			} else if err != nil {
				log.Error(err, "Cannot write an Event", "reason", event.Reason)
			}
		}
	}

	lastCall, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for len(e.queue) > 0 && lastCall.Err() == nil {
		_ = e.create(lastCall, <-e.queue) // The log has the message.
	}
}

// create falls back to the home namespace, since the object's may have begun to terminate meanwhile.
func (e *EventRecorder) create(ctx context.Context, event *eventsv1.Event) error {
	options := metav1.CreateOptions{FieldManager: v1alpha1.FieldManager}
	_, err := e.clients.Kube.EventsV1().Events(event.Namespace).Create(ctx, event, options)
	if (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) && e.home != "" && event.Namespace != e.home {
		event.Namespace = e.home
		return e.create(ctx, event)
	}
	return err
}
