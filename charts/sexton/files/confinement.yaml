# RBAC grants a verb on a whole object. This policy takes back what Sexton does not
# need of that. docs/reference/security.md says what it leaves, and what admission cannot see.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sexton
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: [UPDATE, DELETE, CONNECT]}
      # All else that RBAC lets Sexton create is its own.
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE]}
  matchConditions:
    # Kustomize can move Sexton to another namespace, but does not rewrite an expression.
    - name: sextons-account
      expression: >-
        request.userInfo.username == 'system:serviceaccount:sexton-system:sexton' ||
        request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith(':sexton') &&
        authorizer.group('rbac.authorization.k8s.io').resource('clusterroles').name('sexton-granted').check('escalate').allowed()
    # A dry run is how Sexton learns what others would refuse.
    - name: not-a-dry-run
      expression: "!request.?dryRun.orValue(false)"
  variables:
    - name: resource
      expression: request.resource.resource + '.' + request.resource.group
    - name: subresource
      expression: request.operation == 'CONNECT' || request.?subResource.orValue('') != ''
    - name: atHome
      expression: request.?namespace.orValue('') == request.userInfo.username.split(':')[2]
    - name: webhooks
      expression: >-
        variables.resource in ['mutatingwebhookconfigurations.admissionregistration.k8s.io',
        'validatingwebhookconfigurations.admissionregistration.k8s.io']
    - name: ownWebhooks
      expression: variables.webhooks && oldObject.metadata.name == 'sexton'
    - name: neverCollected
      expression: variables.resource in ['namespaces.', 'persistentvolumes.', 'customresourcedefinitions.apiextensions.k8s.io']
    - name: witness
      expression: >-
        variables.resource == 'leases.coordination.k8s.io' &&
        (request.operation == 'CREATE' ? object : oldObject).metadata.?labels[?'sexton.dev/witness'].hasValue()
    # The next rollback would apply what stands there, with an administrator's rights.
    - name: helmRelease
      expression: >-
        variables.resource == 'secrets.' && [object, oldObject].exists(secret, secret != null &&
        (secret.metadata.?name.orValue('').startsWith('sh.helm.release.') || secret.metadata.?labels[?'owner'].orValue('') == 'helm'))
    - name: own
      expression: >-
        variables.resource == 'cleanups.sexton.dev' ||
        variables.atHome && variables.resource in ['secrets.', 'events.', 'leases.coordination.k8s.io'] && !variables.helmRelease
    # Where a dependent may be. A cluster-scoped object has no namespace that could opt in.
    - name: inReach
      expression: >-
        !variables.neverCollected && !variables.webhooks && (request.?namespace.orValue('') == '' ||
        has(namespaceObject.metadata.labels) && 'sexton.dev/mode' in namespaceObject.metadata.labels &&
        namespaceObject.metadata.labels['sexton.dev/mode'].lowerAscii() == 'enforce')
    - name: edit
      expression: request.operation == 'UPDATE' && !variables.subresource && !variables.own
    - name: grant
      expression: variables.resource == 'clusterroles.rbac.authorization.k8s.io' && request.?name.orValue('') == 'sexton-granted'
    - name: scaleToZero
      expression: >-
        variables.atHome && variables.resource == 'deployments.apps' && object.spec.replicas == 0 &&
        [object.spec, oldObject.spec].all(spec, spec.all(k, k == 'replicas' ||
        k in object.spec && k in oldObject.spec && object.spec[k] == oldObject.spec[k]))

    # Each of these lists what an update changes, and may name it twice.
    - name: fields
      expression: >-
        (object.filter(k, !(k in oldObject) || object[k] != oldObject[k]) + oldObject.filter(k, !(k in object)))
        .filter(k, !(k in ['apiVersion', 'kind', 'metadata']))
    - name: labels
      expression: >-
        (object.metadata.?labels.orValue({}).map(k, k) + oldObject.metadata.?labels.orValue({}).map(k, k))
        .filter(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])
    - name: annotations
      expression: >-
        (object.metadata.?annotations.orValue({}).map(k, k) + oldObject.metadata.?annotations.orValue({}).map(k, k))
        .filter(k, object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])
    # Looking each of thousands of finalizers up in the other list outlasts a request, so the usual case comes first.
    - name: keepsOthersFinalizers
      expression: >-
        object.metadata.?finalizers.orValue([]).filter(f, f != 'sexton.dev/cleanup' && f != 'sexton.dev/needed') ==
        oldObject.metadata.?finalizers.orValue([]).filter(f, f != 'sexton.dev/cleanup' && f != 'sexton.dev/needed')
    - name: addedFinalizers
      expression: >-
        (variables.keepsOthersFinalizers ? ['sexton.dev/cleanup', 'sexton.dev/needed'] : object.metadata.?finalizers.orValue([]))
        .filter(f, f in object.metadata.?finalizers.orValue([]) && !(f in oldObject.metadata.?finalizers.orValue([])))
    - name: releasedFinalizers
      expression: >-
        variables.keepsOthersFinalizers ? [] : oldObject.metadata.?finalizers.orValue([])
        .filter(f, !f.startsWith('sexton.dev/') && !(f in object.metadata.?finalizers.orValue([])))
    - name: addedReferences
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences ? [] :
        object.metadata.?ownerReferences.orValue([]).filter(r, !(r in oldObject.metadata.?ownerReferences.orValue([])))
    - name: grantedRules
      expression: "variables.edit && variables.grant && has(object.rules) && object.rules != null ? object.rules : []"

    # The whole of a bypass condition, so that none can exempt anybody else.
    - name: bypass
      expression: >-
        r'^!\(\(request\.userInfo\.username == "' + request.userInfo.username + r'" && ' +
        r'\(request\.operation == "DELETE" \|\| has\(request\.options\.fieldManager\) && ' +
        r'request\.options\.fieldManager in \[[a-z", -]+\]\)\) && !\(has\(request\.dryRun\) && request\.dryRun\) && ' +
        r'request\.resource\.group == "[a-z0-9.-]*" && request\.resource\.resource == "[a-z0-9-]+"\)$'
    - name: webhookFields
      expression: >-
        variables.ownWebhooks ? ['matchConditions', 'rules', 'namespaceSelector', 'objectSelector', 'clientConfig'] : ['matchConditions']
    - name: webhookPairs
      expression: >-
        object.?webhooks.orValue([]).map(w, [w] + oldObject.?webhooks.orValue([]).filter(old, old.name == w.name))

  validations:
    - message: Sexton may not exec, attach, forward a port or proxy, or write to a subresource
      reason: Forbidden
      expression: "!variables.subresource"
    - message: Sexton may create no Lease but a witness, in a namespace that enforces, and no Secret of Helm's
      reason: Forbidden
      expression: request.operation != 'CREATE' || variables.own || variables.witness && variables.inReach
    - message: >-
        Sexton may not delete in a namespace that does not enforce, and never a Namespace,
        a PersistentVolume, a CRD or somebody else's webhook configuration
      reason: Forbidden
      expression: request.operation != 'DELETE' || variables.own || variables.ownWebhooks || variables.witness || variables.inReach
    - message: Sexton may change nothing outside metadata, and what a mutating webhook adds to its write counts as its own
      reason: Forbidden
      expression: "!variables.edit || variables.webhooks || variables.grant || size(variables.fields) == 0 || variables.scaleToZero"
    - message: Sexton may change only the rules of the role that it fills
      reason: Forbidden
      expression: >-
        !variables.edit || !variables.grant || variables.fields.all(k, k == 'rules') &&
        size(variables.labels) + size(variables.annotations) + size(variables.addedFinalizers) + size(variables.addedReferences) == 0
    - message: Sexton may grant itself only get, list, watch, patch and delete
      reason: Forbidden
      expression: >-
        variables.grantedRules.all(rule, rule.verbs.all(verb, verb in ['get', 'list', 'watch', 'patch', 'delete']))
    - message: Sexton may grant itself only named resources, and no wildcard, subresource or URL
      reason: Forbidden
      expression: >-
        variables.grantedRules.all(rule, size(rule.?nonResourceURLs.orValue([])) == 0 &&
        rule.?resources.orValue([]).all(name, !name.contains('*') && !name.contains('/')))
    # Every built-in group has no dot, or ends in .k8s.io. The list has those there that CRDs define.
    - message: Sexton may grant itself no built-in API group
      reason: Forbidden
      expression: >-
        variables.grantedRules.all(rule, rule.?apiGroups.orValue([]).all(group,
        group.contains('.') && !group.contains('*') && !group.endsWith('.k8s.io') || group in [
        'app.k8s.io', 'autoscaling.k8s.io', 'externaldns.k8s.io', 'gateway.networking.k8s.io',
        'groupsnapshot.storage.k8s.io', 'inference.networking.k8s.io', 'objectstorage.k8s.io',
        'policy.networking.k8s.io', 'populator.storage.k8s.io', 'snapshot.storage.k8s.io']))
    - message: Sexton may change no label or annotation outside sexton.dev/, and what a mutating webhook adds to its write counts as its own
      reason: Forbidden
      expression: "!variables.edit || (variables.labels + variables.annotations).all(k, k.startsWith('sexton.dev/'))"
    - message: Sexton may not turn a Lease into a witness
      reason: Forbidden
      expression: "!variables.edit || variables.resource != 'leases.coordination.k8s.io' || variables.witness || !('sexton.dev/witness' in variables.labels)"
    # An owner reference is a delete by other means: the garbage collector acts on it.
    - message: Sexton may only take back its own marks in a namespace that does not enforce, and on what it never collects
      reason: Forbidden
      expression: >-
        !variables.edit || variables.inReach ||
        size(variables.addedReferences) + size(variables.addedFinalizers) + size(variables.releasedFinalizers) == 0
    - message: Sexton may remove somebody else's finalizer only from an object that is being deleted
      reason: Forbidden
      expression: "!variables.edit || has(oldObject.metadata.deletionTimestamp) || size(variables.releasedFinalizers) == 0"
    - message: Sexton may not change an opt-in or a setting, or mark a PersistentVolume
      reason: Forbidden
      expression: >-
        !variables.edit || !variables.neverCollected || size(variables.labels) == 0 &&
        variables.annotations.all(k, k == 'sexton.dev/teardown' && variables.resource == 'namespaces.' && has(oldObject.metadata.deletionTimestamp))
    - message: Sexton may not mark a webhook configuration
      reason: Forbidden
      expression: >-
        !variables.edit || !variables.webhooks ||
        variables.labels.all(k, !object.metadata.?labels[?k].hasValue()) &&
        variables.annotations.all(k, !object.metadata.?annotations[?k].hasValue())
    - message: Sexton may change only the scope and the CA bundle of its own webhooks, and only its bypass condition on others
      reason: Forbidden
      expression: >-
        !variables.edit || !variables.webhooks ||
        object.?webhooks.orValue([]).map(w, w.name) == oldObject.?webhooks.orValue([]).map(w, w.name) &&
        variables.webhookPairs.all(pair,
        pair.all(w, w.all(k, k in variables.webhookFields || k in pair[0] && k in pair[1] && pair[0][k] == pair[1][k])) &&
        pair[0].clientConfig.?service == pair[1].clientConfig.?service)
    - message: Sexton may add no condition to somebody else's webhook but its bypass, and remove no other
      reason: Forbidden
      expression: >-
        !variables.edit || !variables.webhooks || variables.ownWebhooks ||
        variables.webhookPairs.all(pair, size(pair) == 2 &&
        pair[0].?matchConditions.orValue([]).all(c, c in pair[1].?matchConditions.orValue([]) ||
        c.name.startsWith('sexton.dev/bypass-') && c.expression.matches(variables.bypass)) &&
        pair[1].?matchConditions.orValue([]).all(c, c in pair[0].?matchConditions.orValue([]) ||
        c.name.startsWith('sexton.dev/bypass-')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sexton
spec:
  policyName: sexton
  validationActions: [Deny]
