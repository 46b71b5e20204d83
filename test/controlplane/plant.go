package controlplane

import (
	"context"
	"encoding/json"
)

// Plant writes an object's JSON straight into etcd, under a key without /registry/.
// So it keeps what the API server would replace: its UID, its times and its field managers.
func (c *ControlPlane) Plant(ctx context.Context, key string, object []byte) error {
	question, err := json.Marshal(map[string][]byte{"key": []byte("/registry/" + key), "value": object})
	if err != nil {
		return err
	}
	answer, err := c.askEtcd(ctx, "kv/put", string(question))
	if err != nil {
		return err
	}
	return answer.Close()
}
