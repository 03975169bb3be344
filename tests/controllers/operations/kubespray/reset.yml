# In place of Kubespray's playbook: it fails on the host, and is careless with a password.
- hosts: all
  gather_facts: false
  tasks:
    - name: Reset
      ansible.builtin.shell: |
        echo reset {{ kube_version }} {{ reset_confirmation }} >> /journal
        echo the disk is busy for {{ ansible_become_password }} >&2
        exit 3
