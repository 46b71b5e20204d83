package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// everyKey is the range of all keys, in etcd's JSON API.
const everyKey = `"key": "AA==", "range_end": "AA=="`

// Change is one write to etcd.
type Change struct {
	// Key is the object's, without /registry/: "configmaps/shop/settings".
	Key string
	// Revision is the resourceVersion that a watch shows for the write.
	Revision int64
	// Stored is the object after the write, and then the object before it, as etcd holds them.
	Stored []byte
}

// These are the parts of etcd's JSON API that this file reads.
type (
	keyValue struct {
		Key      []byte `json:"key"`
		Value    []byte `json:"value"`
		Revision int64  `json:"mod_revision,string"`
	}
	watchResult struct {
		Compacted int64 `json:"compact_revision,string"`
		Events    []struct {
			After  keyValue `json:"kv"`
			Before keyValue `json:"prev_kv"`
		} `json:"events"`
	}
)

// readRange returns the keys that a question selects, and etcd's revision.
func (c *ControlPlane) readRange(ctx context.Context, question string) ([]keyValue, int64, error) {
	body, err := c.askEtcd(ctx, "kv/range", question)
	if err != nil {
		return nil, 0, err
	}
	defer body.Close()
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
		Found []keyValue `json:"kvs"`
	}
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return nil, 0, fmt.Errorf("reading from etcd: %w", err)
	}
	return answer.Found, answer.Header.Revision, nil
}

// Revision is that of the latest write.
func (c *ControlPlane) Revision(ctx context.Context) (int64, error) {
	_, revision, err := c.readRange(ctx, `{"key": "AA=="}`)
	return revision, err
}

// ChangesSince returns every write after a revision that is not yet compacted,
// up to the present. The API server cannot tell that much: it orders writes
// only within a resource, and does not say at which version an object went.
func (c *ControlPlane) ChangesSince(ctx context.Context, revision int64) ([]Change, error) {
	latest, err := c.Revision(ctx)
	if err != nil || latest <= revision {
		return nil, err
	}
	// Without fragments, a few large objects make a message that etcd's JSON API drops.
	question := fmt.Sprintf(`{"create_request": {%s, "start_revision": %d, "prev_kv": true, "fragment": true}}`,
		everyKey, revision+1)
	body, err := c.askEtcd(ctx, "watch", question)
	if err != nil {
		return nil, err
	}
	defer body.Close()

	var changes []Change
	for stream := json.NewDecoder(body); revision < latest; {
		var message struct {
			Result watchResult `json:"result"`
		}
		if err := stream.Decode(&message); err != nil {
			return nil, fmt.Errorf("reading etcd's history: %w", err)
		}
		if compacted := message.Result.Compacted; compacted > 0 {
			return c.ChangesSince(ctx, compacted)
		}
		for _, event := range message.Result.Events {
			revision = event.After.Revision
			changes = append(changes, Change{
				Key:      strings.TrimPrefix(string(event.After.Key), "/registry/"),
				Revision: revision,
				Stored:   slices.Concat(event.After.Value, event.Before.Value),
			})
		}
	}
	return changes, nil
}

func (c *ControlPlane) askEtcd(ctx context.Context, call, question string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.etcdURL+"/v3/"+call, strings.NewReader(question))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("asking etcd: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, fmt.Errorf("etcd answers %s to %s", response.Status, call)
	}
	return response.Body, nil
}

// Plant writes an object's JSON straight into etcd, under a key without /registry/.
// So it keeps what the API server would replace: its UID, its times and its field managers.
func (c *ControlPlane) Plant(ctx context.Context, key string, object []byte) error {
	return c.writeEtcd(ctx, "kv/put", map[string][]byte{"key": []byte("/registry/" + key), "value": object})
}

func (c *ControlPlane) writeEtcd(ctx context.Context, call string, request any) error {
	question, err := json.Marshal(request)
	if err != nil {
		return err
	}
	answer, err := c.askEtcd(ctx, call, string(question))
	if err != nil {
		return err
	}
	return answer.Close()
}
