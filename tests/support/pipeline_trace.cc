#include "support/pipeline_trace.h"

#include <algorithm>
#include <sstream>
#include <vector>

namespace laggard::test {
namespace {

class StepWriter {
 public:
  StepWriter(const PipelineTrace& job, int step, std::ostream& out)
      : job_(job), step_(step), out_(out), now_s_(job.replicas, std::vector<double>(job.stages)) {}

  void Write() {
    for (int replica = 0; replica < job_.replicas; ++replica) {
      for (int stage = 0; stage < job_.stages; ++stage) {
        Row(replica, stage, "params-all-gather", 0, 0, 0);
        Passes(replica, stage, "forward", 1, stage - 1);
      }
      for (int stage = job_.stages - 1; stage >= 0; --stage) {
        Passes(replica, stage, "backward", 2, stage + 1);
      }
    }
    double end_s = 0;
    for (const auto& stages : now_s_) end_s = std::max(end_s, stages[0]);
    for (int stage = 0; stage < job_.stages; ++stage) Tail(stage, end_s);
  }

 private:
  void Row(int replica, int stage, const std::string& type, int sequence, double start_s,
           double end_s) {
    out_ << replica << ',' << stage << ',' << stage * job_.replicas + replica << ',' << step_ * 10
         << ',' << type << ',' << start_s << ',' << end_s - start_s << ',' << sequence << ",0,"
         << sequence << ',' << stage << '\n';
  }

  void Passes(int replica, int stage, const std::string& way, double usual_s, int sender) {
    double& now_s = now_s_[replica][stage];
    sent_s_.resize(job_.microbatches);
    for (int i = 0; i < job_.microbatches; ++i) {
      if (sender >= 0 && sender < job_.stages) {
        const double met_s = std::max(now_s, sent_s_[i]);
        Row(replica, sender, way + "-send", i, sent_s_[i], met_s);
        Row(replica, stage, way + "-recv", i, now_s, met_s);
        now_s = met_s;
      }
      sent_s_[i] = now_s + usual_s * job_.stretch({step_, replica, stage, i});
      Row(replica, stage, way + "-compute", i, now_s, sent_s_[i]);
      now_s = sent_s_[i];
    }
  }

  void Tail(int stage, double end_s) {
    double reduced_s = 0;
    for (const auto& stages : now_s_) reduced_s = std::max(reduced_s, stages[stage]);
    for (int replica = 0; replica < job_.replicas; ++replica) {
      Row(replica, stage, "grads-reduce-scatter", 0, now_s_[replica][stage], reduced_s);
      Row(replica, stage, "optimizer-clip-main-grad", 0, reduced_s, end_s);
      Row(replica, stage, "optimizer", 0, end_s, end_s);
    }
  }

  const PipelineTrace& job_;
  int step_;
  std::ostream& out_;
  std::vector<std::vector<double>> now_s_;  // by replica and stage
  std::vector<double> sent_s_;              // by microbatch, from the stage written last
};

}  // namespace

std::string PipelineTrace::Csv() const {
  std::ostringstream out;
  out.precision(9);
  out << "dp_rank,stage,rank,step,optype,start_ts,duration,seq_id,mc,mb_id,gmc\n";
  for (int step = 0; step < steps; ++step) StepWriter(*this, step, out).Write();
  return out.str();
}

std::string PipelineTrace::Meta() const {
  std::ostringstream out;
  out << "trial_name: toy\ndp_size: " << replicas << "\ndsp_size: 1\npp_size: " << stages
      << "\ntp_size: 1\nvpp_size: 1\nworld_size: " << replicas * stages << '\n';
  return out.str();
}

}  // namespace laggard::test
