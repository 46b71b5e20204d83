package object

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
)

// Packed is a plain object's Meta in a sixth of the memory. It loses nothing, and compares with ==.
type Packed struct {
	shape unique.Handle[shape]
	// values is the UID's bytes, and then each string that the shape leaves open.
	values string
}

// A shape is what similar objects have in common, and so is stored once.
type shape struct {
	resource                      *Resource
	namespace                     string
	labels, annotations, managers string
}

// Pack returns false for an object that has more than names, times, labels and annotations: a reference or a finalizer, say.
func Pack(m *Meta) (Packed, bool) {
	uid, err := uuid.Parse(string(m.UID))
	if err != nil {
		return Packed{}, false
	}
	var labels, annotations, managers []string
	values := []string{string(uid[:]) + m.Name, m.GenerateName, m.ResourceVersion, number(m.Created.Unix())}
	for key, value := range m.Labels.All() {
		labels, values = append(labels, key), append(values, value)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Annotations)) {
		annotations, values = append(annotations, key), append(values, m.Annotations[key])
	}
	for _, w := range m.Managers {
		managers = append(managers, w.Name, strconv.FormatBool(w.Applies), strconv.FormatBool(w.Status), strconv.FormatBool(w.Content))
		values = append(values, number(w.Wrote.Unix()-m.Created.Unix()))
	}
	p := Packed{unique.Make(shape{m.Resource, m.Namespace, join(labels), join(annotations), join(managers)}), join(values)}
	// This, and no list of conditions, is what keeps a field from being lost.
	return p, reflect.DeepEqual(p.Unpack(), m)
}

// Namespace is the object's.
func (p Packed) Namespace() string { return p.shape.Value().namespace }

// Unpack makes the Meta again.
func (p Packed) Unpack() *Meta {
	shape, uid := p.shape.Value(), len(uuid.Nil)
	values := joined(p.values[uid:])
	m := &Meta{Resource: shape.resource, Namespace: shape.namespace, UID: types.UID(uuid.UUID([]byte(p.values[:uid])).String())}
	m.Name, m.GenerateName, m.ResourceVersion = values.next(), values.next(), values.next()
	created := values.number()
	m.Created = time.Unix(created, 0)
	m.Labels, m.Annotations = PackLabels(values.under(shape.labels)), values.under(shape.annotations)
	for managers := joined(shape.managers); managers != ""; {
		m.Managers = append(m.Managers, Manager{
			Name: managers.next(), Applies: managers.flag(), Status: managers.flag(), Content: managers.flag(),
			Wrote: time.Unix(created+values.number(), 0),
		})
	}
	return m
}

// joined is a row of strings that is read from the front.
type joined string

const radix = 36

func join(values []string) string { return strings.Join(values, afterKey) }

func number(n int64) string { return strconv.FormatInt(n, radix) }

func (j *joined) next() string {
	first, rest, _ := strings.Cut(string(*j), afterKey)
	*j = joined(rest)
	return first
}

func (j *joined) flag() bool { return j.next() == "true" }

func (j *joined) number() int64 {
	n, _ := strconv.ParseInt(j.next(), radix, 64) // Pack finds out.
	return n
}

// under reads one value for each key.
func (j *joined) under(keys string) (values map[string]string) {
	for rest := joined(keys); rest != ""; {
		if values == nil {
			values = map[string]string{}
		}
		key := rest.next()
		values[key] = j.next()
	}
	return values
}
