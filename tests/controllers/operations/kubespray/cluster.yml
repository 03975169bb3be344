# In place of Kubespray's playbook: it writes down on the host what it was given.
- hosts: all
  gather_facts: false
  tasks:
    - name: Install
      ansible.builtin.shell: echo {{ entry | quote }} >> /journal; until [ -e /go-on ]; do sleep 0.1; done
      vars:
        entry: install {{ kube_version }} from {{ repos[0] }}
